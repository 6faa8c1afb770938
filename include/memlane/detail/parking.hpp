// A framework's blocks that wait in host memory until they are next used. This is not public API.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include <memlane/detail/buffer_watch.hpp>
#include <memlane/detail/framework.hpp>
#include <memlane/export.hpp>

namespace memlane::detail::framework {

/// A buffer whose address no one knows, so that it can be given another block.
class MovableBuffer : public BufferWatch {
 public:
  /// Frees its block, and takes this one, which has the same bytes. If it is gone, it frees that.
  virtual void move_to(const BlockInfo& block) noexcept = 0;
};

/// When a request would fail, this moves activations to the host, and it brings them back ahead of
/// the backward pass. Unlike an eviction, that changes no mapping, and leaves nothing on the host
/// for the next step. A parked buffer stays usable where it is. It is thread-safe.
class MEMLANE_API Parking {
 public:
  /// Has `offer` called for about so many bytes, or as many as there are, and then returns. The
  /// buffers that will be used last come first.
  using Gather = std::function<void(std::size_t bytes)>;

  /// The allocator's pool can spill.
  Parking(Allocator& allocator, Gather gather);
  ~Parking();
  Parking(const Parking&) = delete;
  Parking& operator=(const Parking&) = delete;

  /// For a live block whose stream outlives this. No work on it is queued from now until `recall`
  /// is called with its `key`.
  void offer(const void* key, const BlockInfo& block, std::unique_ptr<MovableBuffer> buffer);
  /// After this the buffer moves no more, and any stream may use it. Calls with one key do not
  /// overlap.
  void recall(const void* key);
  /// Frees the copies of the buffers that are gone, unless another thread is moving some.
  void release_dropped();

  /// Called all through a step, these start the copies early enough for its work to hide them.
  void note_forward();
  void note_backward();

 private:
  class MEMLANE_HIDDEN State;
  std::shared_ptr<State> state_;
};

}  // namespace memlane::detail::framework
