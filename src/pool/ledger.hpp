#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "device/memory_source.hpp"
#include "recording/recorder.hpp"

namespace memlane::detail {

/// Things to destroy once the pool's lock is released, because that can block or run others' code.
using Discards = std::vector<std::shared_ptr<const void>>;

/// A pool's source of memory, and the account of what its heaps have from it. Under the pool's
/// lock.
class Ledger {
 public:
  explicit Ledger(MemorySource& source) : traits(source.traits()), source_(source) {}

  /// The source, for one counted call.
  [[nodiscard]] MemorySource& call() noexcept {
    ++driver_calls;
    return source_;
  }
  /// For a call that is not counted. It needs no lock.
  [[nodiscard]] MemorySource& source() const noexcept { return source_; }
  [[nodiscard]] std::size_t available() const { return source_.available(); }

  const MemoryTraits traits;
  std::size_t reserved = 0;
  std::size_t peak_reserved = 0;
  std::size_t ever_reserved = 0;
  std::size_t absent = 0;  ///< Bytes of paused pages, which are not reserved.
  std::uint64_t page_moves = 0;
  std::uint64_t driver_calls = 0;
  Discards discards;
  recording::Subject subject;  ///< Needs no lock.

  void add_reserved(std::size_t bytes) noexcept {
    reserved += bytes;
    ever_reserved += bytes;
    if (reserved > peak_reserved) peak_reserved = reserved;
    if (bytes != 0) recording::note_reserved(subject, reserved);
  }
  void drop_reserved(std::size_t bytes) noexcept {
    reserved -= bytes;
    if (bytes != 0) recording::note_reserved(subject, reserved);
  }

 private:
  MemorySource& source_;
};

}  // namespace memlane::detail
