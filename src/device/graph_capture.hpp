#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/spin_lock.hpp"

namespace memlane::detail {

/// A capture that memlane has joined. Its graph holds it, until that graph, its copies and their
/// launches are all gone. It is thread-safe, and never calls the driver.
class GraphCapture {
 public:
  /// Unique for the life of the process.
  std::uint64_t id = 0;

  /// The token may be dropped on a driver thread or under a pool's lock, so its destructor must
  /// neither block nor call the driver.
  void retain(std::shared_ptr<const void> token) {
    const std::lock_guard guard(lock_);
    tokens_.push_back(std::move(token));
  }

 private:
  SpinLock lock_;
  std::vector<std::shared_ptr<const void>> tokens_;
};

/// What a call has of the capture that it has found on its stream.
struct CaptureVisit {
  std::shared_ptr<GraphCapture> capture;  ///< Null if that has ended meanwhile.
  /// The thread has queued work in it, and so may use the stream. No other may.
  bool is_member = false;
};

}  // namespace memlane::detail
