// What a framework tells of its buffers and threads, so that they can be evicted. Not public API.
#pragma once

#include <functional>
#include <memory>

#include <memlane/detail/address_range.hpp>

namespace memlane::detail {

/// Follows a framework's buffer between two uses. Any thread may call or destroy it, under
/// memlane's locks.
class BufferWatch {
 public:
  virtual ~BufferWatch() = default;
  /// Whether the buffer has been dropped, or has moved.
  [[nodiscard]] virtual bool is_gone() const noexcept = 0;
};

using MakeWatch = std::function<std::unique_ptr<const BufferWatch>()>;

/// A range that work is about to read, and not to write.
struct Read {
  AddressRange range;
  /// Null unless it is a weight, which is likely to be read again and again.
  MakeWatch watch = nullptr;
  bool is_trained = false;
  /// Whether every write since its last read has been reported.
  bool is_watched = false;
};

/// Keeps the program's other threads from starting any work for as long as the result is held; null
/// if it cannot. One that is in the middle of a call may go on to its end.
using HoldThreads = std::function<std::shared_ptr<const void>()>;

}  // namespace memlane::detail
