#pragma once

#include <cstddef>
#include <cstdint>

#include "device/memory_source.hpp"

namespace memlane::detail {

/// Recognizes a program that trims after every step, and so spends more on making and releasing
/// pages than on all its other calls. Only fewer and larger pages make that cheap.
class TrimCycles {
 public:
  struct Trim {
    std::size_t released = 0;
    std::uint64_t allocations = 0;  ///< The pool's large ones so far.
    std::size_t stranded = 0;       ///< What is left in huge pages, for the blocks that survive.
  };

  /// Trims with no allocation between them end the same cycle. It may ask the source how much
  /// memory is left.
  void note(const Trim& trim, const MemorySource& source);
  /// Starts again, as when memory has run out.
  void forget() noexcept { *this = {}; }

  /// The bytes that huge pages may hold until the next trim.
  [[nodiscard]] std::size_t huge_room() const noexcept { return huge_room_; }

 private:
  std::uint64_t allocations_ = 0;  // At the last trim.
  std::uint64_t allocations_in_cycle_ = 0;
  std::size_t released_ = 0;
  bool is_costly_ = false;
  bool follows_costly_ = false;
  std::size_t huge_room_ = 0;
};

}  // namespace memlane::detail
