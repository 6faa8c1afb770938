#include "pool/pool_core.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "device/cpu/shadow.hpp"
#include "device/profiler_range.hpp"
#include "pool/diagnostics.hpp"

namespace memlane::detail {

PoolCore::PoolCore(const Device& device, PoolOptions options, std::shared_ptr<MemorySource> source)
    : backend_(Access::backend(device)),
      settings_(device, options),
      is_cpu_(device.type() == DeviceType::cpu),
      own_source_(std::move(source)),
      tells_sanitizer_(is_cpu_ && !own_source_ && has_address_sanitizer()),
      own_watchers_(tells_sanitizer_ || settings_.guard != GuardMode::off ||
                            kind() == MemoryKind::shared
                        ? 1
                        : 0),
      default_stream_(device.default_stream()),
      stock_(own_source_ ? *own_source_ : backend_.memory(settings_.kind), settings_, lanes_) {
  set_callback(std::move(options.on_out_of_memory));
  add_reclaim_steps();
  if (is_cpu_) fork_registration_.emplace(static_cast<ForkParticipant&>(*this), ForkRank::pool);
  if (settings_.guard == GuardMode::off) return;
  sentry_ = std::make_unique<Sentry>(backend_, kind(), describe(),
                                     [this](const Plot& plot) { take_back_plot(plot); });
  check_guards_at_exit(backend_.type());
}

PoolCore::~PoolCore() {
  recording::note_close(stock_.ledger.subject);
  stock_.ledger.subject.introduced_to.store(0);  // The heaps have yet to return their memory.
}

std::size_t PoolCore::trim(std::size_t keep_bytes, bool with_spill) {
  backend_.require_usable("trim");
  const ProfilerRange range("trim", keep_bytes);
  if (sentry_) sentry_->drain(false);
  const Guard guard(*this);
  const std::size_t before = stock_.ledger.reserved;
  const Order order = stock_.begin_search();
  stock_.trim(keep_bytes, order);
  if (with_spill && stock_.spill) stock_.spill->trim(order);
  stock_.budget.note_peak(live_.peak());
  stock_.budget.forget_above(std::max(keep_bytes, stock_.ledger.reserved));
  const Heap* large = stock_.main.large_heap();
  if (large != nullptr && large->reserved() == 0) {
    // Its addresses went back too, and small blocks may come to have them.
    large_base_.store(0, std::memory_order_relaxed);
    large_span_.store(0, std::memory_order_relaxed);
  }
  return before - stock_.ledger.reserved;
}

std::shared_ptr<ArenaState> PoolCore::create_arena() {
  const Guard guard(*this, "create_arena");
  return stock_.arenas.create_with_handle();
}

std::size_t PoolCore::reserved_by(const ArenaState& arena) {
  const Guard guard(*this, "Arena::reserved_bytes");
  std::size_t bytes = arena.eager.reserved() + arena.graphs.reserved();
  if (stock_.ledger.absent == 0) return bytes;
  for (const Space* space : {&arena.eager, &arena.graphs}) {
    space->for_each_heap([&](Heap& heap) { bytes -= static_cast<PagedHeap&>(heap).absent(); });
  }
  return bytes;
}

PoolStats PoolCore::stats() {
  backend_.require_usable("stats");
  const Sentry::Totals guarded = sentry_ ? sentry_->totals() : Sentry::Totals{};
  const Guard guard(*this);
  live_.gather();
  PoolStats stats = count();
  stats.live_bytes += guarded.live_bytes - std::min(stats.live_bytes, guarded.plot_bytes);
  stats.live_blocks += guarded.live_blocks - std::min(stats.live_blocks, guarded.pooled_plots);
  return stats;
}

Reservations PoolCore::reservations() {
  const Guard guard(*this, "stats");
  const Ledger& ledger = stock_.ledger;
  return {ledger.reserved, ledger.peak_reserved, ledger.ever_reserved};
}

PoolStats PoolCore::count() {
  const Ledger& ledger = stock_.ledger;
  PoolStats stats{.live_bytes = live_.large(),
                  .reserved_bytes = ledger.reserved,
                  .peak_reserved_bytes = ledger.peak_reserved,
                  .page_moves = ledger.page_moves,
                  .driver_calls = ledger.driver_calls,
                  .live_blocks = large_blocks_.size() + outside_.size(),
                  .allocations = large_allocations_,
                  .failed_allocations = failed_allocations_,
                  .stream_waits = stock_.stream_waits,
                  .host_waits = host_waits_,
                  .paused_bytes = ledger.absent};
  if (stock_.spill) {
    stats.driver_calls += stock_.spill->ledger.driver_calls;
    stats.spilled_bytes = stock_.spill->ledger.reserved;
    stats.spills = stock_.spill->blocks;
  }
  for (Lane& lane : lanes_.all()) {
    const std::lock_guard cache_guard(lane.cache.lock());
    stats.live_bytes += lane.cache.live_bytes();
    stats.live_blocks += lane.cache.live_blocks();
    stats.allocations += lane.cache.allocations();
    stats.events_recorded += lane.timeline.events_recorded();
  }
  stats.peak_live_bytes = std::max(live_.peak(), stats.live_bytes);
  return stats;
}

void PoolCore::reset_peaks() {
  const Guard guard(*this, "reset_peaks");
  stock_.budget.note_peak(live_.peak());
  live_.reset_peak();
  stock_.ledger.peak_reserved = stock_.ledger.reserved;
}

std::optional<std::size_t> PoolCore::limit() {
  const Guard guard(*this, "limit");
  return stock_.limit;
}

void PoolCore::set_limit(std::optional<std::size_t> limit) {
  {
    const Guard guard(*this, "set_limit");
    stock_.limit = limit;
  }
  if (is_watching(Watcher::recorder)) recording::note_facts(stock_.ledger.subject, facts());
  try {
    if (limit) trim(*limit);
  } catch (const std::bad_alloc&) {
    // The limit holds, and what is idle above it goes with a later trim.
  }
}

void PoolCore::set_callback(OutOfMemoryCallback callback) {
  auto held = callback ? std::make_shared<const OutOfMemoryCallback>(std::move(callback)) : nullptr;
  const Guard guard(*this, "set_out_of_memory_callback");
  callback_.swap(held);
}

PoolCore::Pending PoolCore::find_pending() {
  const Guard guard(*this);
  // The first and the last of each stream: the first may be enough, and the last is all there is.
  std::unordered_map<Timeline*, std::pair<std::uint64_t, std::uint64_t>> spans;
  stock_.for_each_pending(stock_.begin_search(), [&](const Stamp& stamp) {
    auto& [first, last] = spans.try_emplace(stamp.timeline, stamp.tick, stamp.tick).first->second;
    first = std::min(first, stamp.tick);
    last = std::max(last, stamp.tick);
  });
  Pending pending{.events = {}, .is_endless = !stock_.postponed.empty()};
  for (const auto& [timeline, span] : spans) {
    for (const std::uint64_t tick : {span.first, span.second}) {
      auto event = timeline->lend_fence(tick).event;
      if (event && !event->backend().is_lost() && event->can_be_awaited()) {
        pending.events.push_back(std::move(event));
      } else if (!timeline->is_known_over(tick)) {
        (!event && timeline->backend() == &backend_ ? pending.needs_barrier : pending.is_endless) =
            true;
      }
    }
  }
  return pending;
}

bool PoolCore::wind_down(bool may_wait) noexcept {
  inventory_.report_leaks();
  if (!backend_.is_lost()) pauses_.end_all();
  try {
    if (sentry_ && !backend_.is_lost()) {
      sentry_->drain(may_wait);
      if (may_wait) check_guards_at_end();
      if (sentry_->has_freed_blocks()) return false;
    }
    bool has_graphs = false;
    {
      const Guard guard(*this, "~Pool");
      if (count().live_blocks != 0 && may_wait) {
        // Any stream may be using the blocks that were never freed.
        for (Lane& lane : lanes_.all()) {
          const std::lock_guard cache_guard(lane.cache.lock());
          lane.cache.note_work(lane.timeline.latest_tick(false));
        }
      }
      stock_.arenas.sweep();
      has_graphs = std::ranges::any_of(stock_.arenas.all(), &ArenaState::has_graphs);
    }
    Pending pending = find_pending();
    if (may_wait) {
      for (const auto& event : std::exchange(pending.events, {})) event->synchronize();
      pending.needs_barrier = pending.needs_barrier && !pass_barrier();
    }
    if (!has_graphs && !pending.is_endless && !pending.needs_barrier && pending.events.empty()) {
      return true;
    }
    trim(0);
  } catch (...) {
    // Nothing proves that the work is over, so the memory stays.
  }
  return false;
}

std::string PoolCore::describe() const {
  return kind() == (is_cpu_ ? MemoryKind::host : MemoryKind::device)
             ? backend_.name()
             : backend_.name() + " (" + to_string(kind()) + " memory)";
}

void PoolCore::unlock_and_discard() noexcept {
  Discards discards = std::exchange(stock_.ledger.discards, {});
  const int chunks = std::exchange(stock_.ledger.has_discarded_memory, false) ? 1 : 0;
  discarding_ += chunks;
  lock_.unlock();
  discards.clear();
  discarding_ -= chunks;
}

void PoolCore::before_fork() noexcept {
  reclaim_chain_.lock().lock();
  lock_.lock();
  for (Lane& lane : lanes_.all()) lane.cache.lock().lock();
  for (Lane& lane : lanes_.all()) lane.timeline.lock().lock();
}

void PoolCore::after_fork(bool in_child) noexcept {
  if (in_child && kind() == MemoryKind::shared) is_parents_ = true;
  if (in_child) discarding_ = 0;
  if (in_child) pauses_.forget_other_threads();
  for (Lane& lane : lanes_.all()) {
    lane.timeline.lock().unlock();
    lane.cache.lock().unlock();
  }
  lock_.unlock();
  reclaim_chain_.lock().unlock();
}

}  // namespace memlane::detail
