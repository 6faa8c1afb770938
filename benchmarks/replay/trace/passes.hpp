// The passes over a trace: the recorded sizes first, then sizes that change a little each time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "replay/trace/trace.hpp"

namespace memlane::bench {

/// Smaller sizes are the same in every pass.
inline constexpr std::size_t kSmallestVariedSize = std::size_t{1} << 20;

struct Pass {
  std::span<const Step> steps;
  unsigned number = 0;  ///< 0 is the cold pass.
  std::size_t peak_live = 0;
  std::size_t steps_to_peak = 0;
};

/// The sizes depend only on the seed and the pass, so every allocator meets the same ones.
class Passes {
 public:
  /// `trace` outlives this object.
  Passes(const Trace& trace, unsigned warm, std::uint64_t seed)
      : trace_(&trace), steps_(trace.steps), count_(warm + 1), seed_(seed) {}

  [[nodiscard]] const Trace& trace() const noexcept { return *trace_; }
  [[nodiscard]] unsigned count() const noexcept { return count_; }

  /// Valid until the next call on this object. Allocates nothing, so `malloc` is left as it was.
  Pass prepare(unsigned number) noexcept;
  /// Over all passes.
  std::size_t peak_live() noexcept;

 private:
  const Trace* trace_;
  std::vector<Step> steps_;
  unsigned count_;
  std::uint64_t seed_;
};

}  // namespace memlane::bench
