#include "pool/pool_core.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/backoff.hpp"
#include "pool/debug/diagnostics.hpp"

namespace memlane::detail {

PoolCore::PoolCore(const Device& device, PoolOptions options, std::shared_ptr<MemorySource> source)
    : state(device, options, std::move(source)),
      reclaimer(
          state,
          [this](bool may_wait) { return guarded && guarded->blocks().drain(may_wait) != 0; }),
      guarded(state.settings.guard != GuardMode::off
                  ? std::make_unique<GuardedAllocator>(state, streams, allocator, deallocator,
                                                       reclaimer)
                  : nullptr),
      debug(state, streams, allocator, deallocator, guarded.get(), reports) {
  reclaimer.set_callback(std::move(options.on_out_of_memory));
  if (state.is_cpu) {
    fork_registration_.emplace(static_cast<ForkParticipant&>(*this), ForkRank::pool);
  }
  if (guarded) check_guards_at_exit(state.backend.type());
}

void PoolCore::record_use(const void* pointer, const Stream& stream, Joining joining) {
  state.backend.require_usable("record_use");
  if (pointer == nullptr) return;
  const Stream& user = stream ? stream : state.default_stream;
  debug.is_on() ? debug.record_use(pointer, user, joining)
                : deallocator.record_use(pointer, user, joining);
}

std::shared_ptr<ArenaState> PoolCore::create_arena() {
  const PoolLock lock(state, "create_arena");
  return state.heaps.arenas.create_with_handle();
}

void PoolCore::set_limit(std::optional<std::size_t> limit) {
  {
    const PoolLock lock(state, "set_limit");
    state.heaps.limit = limit;
  }
  debug.recorder().note_limit();
  try {
    if (limit) reclaimer.trim(*limit);
  } catch (const std::bad_alloc&) {
    // The limit holds, and what is idle above it goes with a later trim.
  }
}

bool PoolCore::wind_down(bool may_wait) noexcept {
  if (eviction && !state.backend.is_lost()) eviction->end_all();
  reports.report_leaks();
  if (residency && !state.backend.is_lost()) residency->end_all();
  try {
    if (guarded && !state.backend.is_lost()) {
      guarded->blocks().drain(may_wait);
      if (may_wait) debug.check_guards_at_end();
      if (guarded->blocks().has_freed_blocks()) return false;
    }
    bool has_graphs = false;
    {
      const PoolLock lock(state, "~Pool");
      if (state.count().live_blocks != 0 && may_wait) {
        // Any stream may be using the blocks that were never freed.
        for (StreamContext& context : state.contexts.all()) {
          const std::lock_guard cache_lock(context.cache.lock());
          context.cache.note_work(context.timeline.latest_tick(false));
        }
      }
      state.heaps.arenas.sweep();
      has_graphs = std::ranges::any_of(state.heaps.arenas.all(), &ArenaState::has_graphs);
    }
    Reclaimer::Pending pending = reclaimer.find_pending(kFromAllFrameworks);
    if (may_wait) {
      for (const auto& event : std::exchange(pending.events, {})) event->synchronize();
      if (reclaimer.pass_barriers(pending, kFromAllFrameworks)) pending.barriers.clear();
    }
    if (!has_graphs && !pending.is_endless && pending.barriers.empty() && pending.events.empty()) {
      return true;
    }
    reclaimer.trim(0);
  } catch (...) {
    // Nothing proves that the work is over, so the memory stays.
  }
  return false;
}

void PoolCore::before_fork() noexcept {
  state.reclaim_chain.lock().lock();
  // A child would have no thread to finish a mapping.
  poll_until([&] {
    state.mutex.lock();
    if (state.unlocked_driver_work == 0) return true;
    state.mutex.unlock();
    return false;
  });
  for (StreamContext& context : state.contexts.all()) context.cache.lock().lock();
  for (StreamContext& context : state.contexts.all()) context.timeline.lock().lock();
}

void PoolCore::after_fork(bool in_child) noexcept {
  if (in_child) {
    debug.note_fork();
    if (residency) residency->forget_other_threads();
    if (eviction) eviction->forget_other_threads();
  }
  for (StreamContext& context : state.contexts.all()) {
    context.timeline.lock().unlock();
    context.cache.lock().unlock();
  }
  state.mutex.unlock();
  state.reclaim_chain.lock().unlock();
}

}  // namespace memlane::detail
