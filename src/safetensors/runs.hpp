// Strided elements as runs of bytes: a slice in a file, or a tensor in memory.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include <memlane/strided_view.hpp>

namespace memlane::safetensors {

/// Run (i, j, ...) starts at `offset + i * axes[0].stride_bytes + ...`. No extent is zero.
struct Runs {
  /// The same bytes in the same order, with the longest runs and the fewest axes.
  [[nodiscard]] static Runs of(std::size_t offset, std::size_t element_bytes,
                               const std::vector<Axis>& axes);

  [[nodiscard]] std::size_t size_bytes() const noexcept;
  /// From the first byte of the first to the last byte of the last.
  [[nodiscard]] std::size_t span() const noexcept;

  /// Gives each run's offset, in order.
  void for_each(const std::function<void(std::size_t)>& visit) const;
  /// Gives all the runs, in order, as parts that each `fits`. A single run does.
  void for_each_part(const std::function<bool(const Runs&)>& fits,
                     const std::function<void(const Runs&)>& visit) const;

  std::size_t offset = 0;
  std::size_t run_bytes = 0;
  std::vector<Axis> axes = {};
};

}  // namespace memlane::safetensors
