// The geometry of a strided copy. It is free of any driver.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "device/kernel_arguments.hpp"

namespace memlane::detail {

enum class End : std::uint8_t { to, from };

/// The same copy with the fewest axes and the longest runs. Rank zero means that it is contiguous.
[[nodiscard]] StridedCopy simplified(const StridedCopy& copy) noexcept;

/// `bytes` of its sequence, from `offset` after its own beginning.
[[nodiscard]] StridedCopy part_of(StridedCopy copy, std::size_t offset, std::size_t bytes) noexcept;

/// The same copy, with one end replaced by just its bytes, in order, at `pointer`.
[[nodiscard]] StridedCopy with_packed(End end, StridedCopy copy, const void* pointer) noexcept;
[[nodiscard]] bool is_packed(End end, const StridedCopy& copy) noexcept;

/// From the first byte of an end's first run to the last byte of its last.
[[nodiscard]] std::size_t span_of(End end, const StridedCopy& copy) noexcept;

/// Calls `visit(to, from, bytes)` with the addresses of each run, or of its share, in order.
template <typename Visit>
void for_each_run(const StridedCopy& copy, Visit visit) {
  std::array<std::uint64_t, StridedCopy::kMaxRank> index{};
  std::uintptr_t to = copy.to;
  std::uintptr_t from = copy.from;
  std::uint64_t runs_before = copy.begin / copy.run_bytes;
  for (std::uint32_t axis = copy.rank; axis-- != 0; runs_before /= copy.extents[axis]) {
    index[axis] = runs_before % copy.extents[axis];
    to += index[axis] * copy.to_strides[axis];
    from += index[axis] * copy.from_strides[axis];
  }
  std::uint64_t skipped = copy.begin % copy.run_bytes;
  for (std::uint64_t left = copy.bytes; left != 0; skipped = 0) {
    const std::uint64_t bytes = std::min(copy.run_bytes - skipped, left);
    visit(to + skipped, from + skipped, bytes);
    left -= bytes;
    for (std::uint32_t axis = copy.rank; axis-- != 0; index[axis] = 0) {
      to += copy.to_strides[axis];
      from += copy.from_strides[axis];
      if (++index[axis] != copy.extents[axis]) break;
      to -= copy.extents[axis] * copy.to_strides[axis];
      from -= copy.extents[axis] * copy.from_strides[axis];
    }
  }
}

/// On this thread. The host can reach both ends, and they do not overlap.
void copy_runs(const StridedCopy& copy) noexcept;

}  // namespace memlane::detail
