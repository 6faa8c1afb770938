#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <memlane/detail/framework.hpp>
#include <memlane/error.hpp>

#include "integrations/exclusive_streams.hpp"

namespace memlane::detail::framework {

/// The streams and contexts that use a framework's blocks, beside the stream that each was
/// allocated on. It is thread-safe.
class BlockUsers {
 public:
  /// Both outlive it.
  BlockUsers(const Pool& pool, const ExclusiveStreams& streams) noexcept
      : pool_(pool), backend_(pool.core().state.backend), streams_(streams) {}

  /// The block is not reused before all that `stream` has queued by the time of the free.
  void add_stream(const void* pointer, StreamRef stream);
  /// Keeps a result of `Backend::use_context` until the free.
  void add_context(const void* pointer, std::shared_ptr<const void> use);

  /// Tells the pool of the work that it cannot follow by itself. The pointer may be anyone's.
  [[gnu::always_inline]] void before_free(const void* pointer) {
    if (is_under_another_context()) add_current_context(pointer);
    if (has_late_.load(std::memory_order_relaxed)) record_late(pointer);
  }

 private:
  struct Late {
    std::vector<StreamRef> streams;  ///< They are asked at the free.
    std::shared_ptr<const void> context;
  };

  [[nodiscard]] bool is_under_another_context() const {
    try {
      return !backend_.owns_null_stream();
    } catch (const DeviceError&) {
      return false;  // This is a host function's thread, or the context is gone.
    }
  }
  /// It is not the primary one, and its streams may be using the block.
  [[gnu::noinline]] void add_current_context(const void* pointer);
  void add_late(const void* pointer, StreamRef stream);
  [[gnu::noinline]] void record_late(const void* pointer);

  const Pool& pool_;
  Backend& backend_;
  const ExclusiveStreams& streams_;
  std::atomic<bool> has_late_{false};

  std::mutex mutex_;  // For the rest. The pool is never called under it.
  std::unordered_map<NativeStream, Stream> kept_streams_;
  std::unordered_map<const void*, Late> late_;
};

}  // namespace memlane::detail::framework
