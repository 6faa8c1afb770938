#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include <memlane/pool.hpp>

#include "base/fork.hpp"
#include "pool/allocator.hpp"
#include "pool/deallocator.hpp"
#include "pool/debug/debug_allocator.hpp"
#include "pool/debug/reports.hpp"
#include "pool/pool_state.hpp"
#include "pool/reclaimer.hpp"
#include "pool/stream_resolver.hpp"

namespace memlane::detail {

/// What the layer that pauses and evicts memory keeps with a pool.
class Residency {
 public:
  virtual ~Residency() = default;
  /// The pool has no handle left.
  virtual void end_all() noexcept = 0;
  /// In a forked child, which lacks the other threads.
  virtual void forget_other_threads() noexcept = 0;
};

/// Owns one pool's parts, and handles its teardown and forks. A `Pool` is a handle to it.
class PoolCore final : private ForkParticipant {
 public:
  PoolCore(const Device& device, PoolOptions options, std::shared_ptr<MemorySource> source);

  // These go through the debugging wrappers if any is on.
  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream, std::size_t alignment,
                               ArenaState* arena, const Origin& origin) {
    if (debug.is_on()) [[unlikely]] {
      return debug.allocate(bytes, stream, alignment, arena, origin);
    }
    void* pointer = allocator.allocate(bytes, stream, alignment, arena, origin);
    if (pointer == nullptr) [[unlikely]] {
      reports.fail(bytes, alignment, origin);
    }
    return pointer;
  }
  void deallocate(void* pointer, const Stream& stream) {
    debug.is_on() ? debug.deallocate(pointer, stream) : deallocator.deallocate(pointer, stream);
  }
  void deallocate_idle(void* pointer) {
    debug.is_on() ? debug.deallocate_idle(pointer) : deallocator.deallocate_idle(pointer);
  }
  void record_use(const void* pointer, const Stream& stream, Joining joining = Joining::yes);

  [[nodiscard]] std::shared_ptr<ArenaState> create_arena();
  void set_limit(std::optional<std::size_t> limit);
  /// For a pool with no handle left: true if it may now be destroyed. With `may_wait` it first
  /// waits for the work on its memory. A graph that is alive keeps it.
  [[nodiscard]] bool wind_down(bool may_wait) noexcept;

  // Each part uses only those before it, but for the calls that `reclaimer` is given.
  PoolState state;
  StreamResolver streams{state};
  Allocator allocator{state, streams};
  Deallocator deallocator{state, streams};
  Reclaimer reclaimer;
  const std::unique_ptr<GuardedAllocator> guarded;  ///< Null unless in guard mode.
  Reports reports{state, guarded.get()};
  DebugAllocator debug;
  std::unique_ptr<Residency> residency;  ///< Made at its first use, under the pool's lock.
  std::unique_ptr<Residency> eviction;   ///< The same.

  PoolCore* next_ownerless = nullptr;  ///< Links the registry's list of pools with no handle.

 private:
  void before_fork() noexcept override;
  void after_fork(bool in_child) noexcept override;

  std::optional<ForkRegistration> fork_registration_;  // A child cannot use a GPU's pool anyway.
};

}  // namespace memlane::detail
