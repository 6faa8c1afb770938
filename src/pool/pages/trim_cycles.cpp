#include "pool/pages/trim_cycles.hpp"

#include <utility>

#include "base/sizes.hpp"

namespace memlane::detail {
namespace {

/// Less than this comes and goes in a few milliseconds, whatever the pages.
constexpr std::size_t kLeastReleased = 512 * kMiB;
/// At this rate an allocation costs some 30 microseconds in pages, a few times its kernel's launch.
constexpr std::size_t kReleasedPerAllocation = 4 * kMiB;
/// Blocks that outlive the step would each keep a huge page from going back.
constexpr std::size_t kReleasedPerStranded = 8;

}  // namespace

void TrimCycles::note(const Trim& trim, const MemorySource& source) {
  if (trim.allocations != allocations_) {
    allocations_in_cycle_ = trim.allocations - std::exchange(allocations_, trim.allocations);
    follows_costly_ = is_costly_;
    released_ = 0;
  }
  released_ += trim.released;
  is_costly_ = released_ >= kLeastReleased &&
               released_ / kReleasedPerAllocation >= allocations_in_cycle_ &&
               released_ / kReleasedPerStranded >= trim.stranded;
  // Huge pages are less tight, so they are only for a step that fits with half as much to spare.
  const bool pays =
      is_costly_ && follows_costly_ && source.available() >= released_ + released_ / 2;
  huge_room_ = pays ? released_ + released_ / 4 : 0;
}

}  // namespace memlane::detail
