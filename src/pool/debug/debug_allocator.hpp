#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "origin/site.hpp"
#include "origin/watchers.hpp"
#include "pool/debug/guarded_allocator.hpp"
#include "pool/debug/pool_recorder.hpp"

namespace memlane::detail {

/// Adds the caller's call site, if those are being noted. No lock may be held.
[[nodiscard]] inline Origin with_call_site(Origin origin) {
  if (is_watching(Watcher::call_sites)) origin.site = find_site();
  return origin;
}

/// Wraps a pool's calls in whichever are on of call sites, recording, guard mode and
/// AddressSanitizer, from the outside in. It also keeps a forked child out of its parent's shared
/// memory, so that the fast paths test one flag for all of that.
class DebugAllocator {
 public:
  DebugAllocator(PoolState& pool, StreamResolver& streams, Allocator& allocator,
                 Deallocator& deallocator, GuardedAllocator* guarded, Reports& reports) noexcept;

  [[nodiscard]] bool is_on() const noexcept {
    return (watchers.load(std::memory_order_relaxed) | is_always_on_) != 0;
  }

  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream, std::size_t alignment,
                               ArenaState* arena, const Origin& given);
  void deallocate(void* pointer, const Stream& stream);
  void deallocate_idle(void* pointer);
  void record_use(const void* pointer, const Stream& stream, Joining joining);

  [[nodiscard]] PoolRecorder& recorder() noexcept { return recorder_; }
  [[nodiscard]] std::vector<std::string> check_guards();
  /// Waits for nothing, and only prints.
  void check_guards_at_end() noexcept;
  /// This is a forked child.
  void note_fork() noexcept;

 private:
  /// The wrappers' part of a free. False if that leaves nothing for the plain one to do.
  [[nodiscard]] bool unwrap(void* pointer, const Stream& after);

  PoolState& pool_;
  StreamResolver& streams_;
  Allocator& allocator_;
  Deallocator& deallocator_;
  GuardedAllocator* guarded_;
  Reports& reports_;
  PoolRecorder recorder_;
  const bool tells_sanitizer_;
  bool is_parents_ = false;
  std::uint8_t is_always_on_;
};

}  // namespace memlane::detail
