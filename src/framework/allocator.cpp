#include <array>
#include <stdexcept>
#include <string>
#include <utility>

#include <memlane/error.hpp>

#include "device/message.hpp"
#include "framework/allocator_state.hpp"
#include "framework/stream_users.hpp"

namespace memlane::detail::framework {
namespace {

constinit std::atomic<std::uint64_t> allocators_made{0};

BlockInfo describe(const void* pointer, std::size_t requested, const Owner& owner) noexcept {
  NativeStream stream = owner.stream.native();
  return {reinterpret_cast<Address>(pointer), align_up(requested, kGrain), requested,
          stream != handle_of(DefaultStream::legacy) ? stream : nullptr};
}

void take_out(Usage& usage, std::size_t requested) noexcept {
  const auto lower = [](Gauge& gauge, std::size_t by) {
    gauge.current -= std::min(gauge.current, by);
  };
  lower(usage.blocks, 1);
  lower(usage.bytes, align_up(requested, kGrain));
  lower(usage.requested_bytes, requested);
}

}  // namespace

Allocator::State::State(const Pool& shared)
    : pool(shared), core(PoolCore::of(pool)), serial(++allocators_made), first_limit(pool.limit()) {
  registrations.push_back(
      core.reclaim_chain().add(ReclaimChain::Rank::quarantine, [this](const Shortage& shortage) {
        if (shortage.round == 0) tally.note_retry();
        return ReclaimChain::Outcome::go_on;
      }));
}

const Owner& Allocator::State::owner_on(NativeStream stream) {
  struct Recent {
    std::uint64_t allocator = 0;
    NativeStream stream = nullptr;
    const Owner* owner = nullptr;
  };
  constexpr unsigned kRecentBits = 5;
  static constinit thread_local std::array<Recent, std::size_t{1} << kRecentBits> recent;
  const Address key = (reinterpret_cast<Address>(stream) + serial) * kDefaultAlignment;
  Recent& entry = recent[scatter(key) >> (64 - kRecentBits)];
  if (entry.allocator != serial || entry.stream != stream) [[unlikely]] {
    entry = {serial, stream, &core.owner_for(this, native_of(stream))};
  }
  return *entry.owner;
}

bool Allocator::State::is_capturing(const Owner& owner, StreamRef current) const {
  if (current.handle == nullptr) return false;
  // One that may be gone is asked only if a capture on it has allocated.
  return (current.is_lasting || owner.lane->was_captured.load(std::memory_order_relaxed)) &&
         !core.backend().known_not_capturing(current.handle);
}

void Allocator::State::record_late_users(void* pointer) {
  std::unique_lock lock(mutex);
  const auto entry = late_users.extract(pointer);
  has_late_users = !late_users.empty();
  lock.unlock();
  if (entry.empty()) return;
  try {
    for (const StreamRef& user : entry.mapped()) record_use_now(pool, pointer, user);
  } catch (const std::exception&) {
    core.hold_until_barrier(pointer);
  }
}

Stats Allocator::State::count() {
  growths_seen = core.growths();
  Stats stats = tally.stats();
  std::size_t own = tally.own_requested_bytes() + segment_bytes;
  std::set<Address> segments;
  {
    const std::lock_guard guard(mutex);
    for (const auto& [begin, end] : pausable) {
      own += end - begin;
      if (is_anything_paused()) segments.insert(begin);
    }
  }
  const PoolStats whole = pool.stats();
  std::size_t others = whole.live_bytes - std::min(whole.live_bytes, own);
  core.inventory().for_each_paused([&](Address address, std::size_t bytes, const Origin& origin) {
    if (origin.owner != nullptr && origin.owner->framework == this) {
      take_out(stats.all, bytes);
      take_out(bytes <= kLargestSmall ? stats.small : stats.large, bytes);
    } else if (!segments.contains(address)) {
      others -= std::min(others, bytes);
    }
  });
  const std::size_t held = whole.reserved_bytes + whole.spilled_bytes;
  tally.note_reserved(held - std::min(held, others));
  stats.reserved_bytes = tally.stats().reserved_bytes;
  stats.reserved_bytes.peak = std::max(stats.reserved_bytes.peak, stats.all.bytes.peak);
  stats.small_reserved_bytes = core.inventory().small_segment_bytes();
  return stats;
}

Allocator::Allocator(const Pool& pool) : state_(std::make_unique<State>(pool)) {}

Allocator::~Allocator() = default;

const Pool& Allocator::pool() const noexcept { return state_->pool; }

BlockInfo Allocator::allocate(std::size_t bytes, NativeStream stream) {
  State& state = *state_;
  const Owner& owner = state.owner_on(stream);
  void* pointer = state.core.allocate(bytes, owner.stream, kGrain, nullptr,
                                      {.scope = current_origin().scope, .owner = &owner});
  const BlockInfo block = describe(pointer, bytes, owner);
  state.tally.add(block);
  if (state.core.growths() != state.growths_seen.load(std::memory_order_relaxed)) [[unlikely]] {
    try {
      state.count();
    } catch (const std::bad_alloc&) {
      // The peak is noted at the next look.
    }
  }
  return block;
}

std::optional<BlockInfo> Allocator::deallocate(void* pointer, StreamRef current) noexcept {
  State& state = *state_;
  if (state.core.backend().is_lost()) return BlockInfo{};
  try {
    if (state.has_late_users.load(std::memory_order_relaxed)) state.record_late_users(pointer);
    const Owner& owner = state.owner_on(current.handle);
    const OwnedBlock freed = state.is_capturing(owner, current)
                                 ? state.core.deallocate_owned_in_capture(pointer, owner)
                                 : state.core.deallocate_owned(pointer, owner);
    if (freed.owner == nullptr) return std::nullopt;
    const BlockInfo block = describe(pointer, freed.requested, *freed.owner);
    state.tally.remove(block);
    return block;
  } catch (const DeviceError&) {
    // The device has failed or shut down. The block stays out of use.
  } catch (...) {
    report_current_exception("freeing a framework's block");
  }
  return BlockInfo{};
}

std::optional<BlockInfo> Allocator::find(const void* pointer) const {
  const OwnedBlock block = state_->core.find_owned(pointer, state_.get());
  if (block.owner == nullptr) return std::nullopt;
  return describe(pointer, block.requested, *block.owner);
}

bool Allocator::record_stream(const void* pointer, StreamRef stream) {
  State& state = *state_;
  state.core.backend().require_usable("record_stream");
  const std::optional<BlockInfo> block = find(pointer);
  if (!block) return false;
  const Device device = Device::cuda(stream.gpu);
  const bool is_near = device == state.pool.device();
  if (is_near && stream.handle == block->stream) return true;
  if (!is_near || !can_be_kept(stream)) {
    // The context may have changed by the free, and a capture may have ended.
    record_use_now(state.pool, pointer, stream);
    const std::lock_guard guard(state.mutex);
    add_once(state.late_users[pointer], stream);
    state.has_late_users = true;
    return true;
  }
  std::unique_lock lock(state.mutex);
  Stream& kept = state.kept_streams[stream.handle];
  if (!kept) kept = Stream::borrow(device, stream.handle, std::make_shared<char>());
  lock.unlock();
  state.core.backend().note_user(kept.native(), kept.is_capturing());
  state.pool.record_use(pointer, kept);
  return true;
}

std::function<void()> Allocator::begin_wait() {
  PoolCore& core = state_->core;
  if (core.backend().is_lost() || !core.backend().owns_null_stream()) return nullptr;
  return
      [&core, barrier = core.begin_barrier(Barrier::Graphs::spare)] { core.end_barrier(barrier); };
}

void Allocator::hold_for_graph(NativeStream stream, const std::shared_ptr<const void>& graph) {
  state_->core.backend().note_user(native_of(stream), true);
  state_->core.hold_for_graph(state_->owner_on(stream), graph);
}

void Allocator::set_fraction(double fraction) {
  if (!(fraction >= 0 && fraction <= 1)) {
    throw std::invalid_argument("the memory fraction " + std::to_string(fraction) +
                                " is not between 0 and 1");
  }
  std::optional<std::size_t> limit = state_->first_limit;
  if (fraction < 1) {
    const auto total = static_cast<double>(state_->pool.device().mem_info().total);
    limit = std::min(limit.value_or(SIZE_MAX), static_cast<std::size_t>(total * fraction));
  }
  state_->pool.set_limit(limit);
  state_->fraction = fraction;
}

double Allocator::fraction() const { return state_->fraction; }

void Allocator::add_segment(AddressRange segment) {
  state_->core.add_outside({segment.begin, segment.end});
  state_->segment_bytes += segment.end - segment.begin;
  state_->count();
}

void Allocator::remove_segment(AddressRange segment) {
  state_->segment_bytes -= state_->core.remove_outside({segment.begin, segment.end});
}

void Allocator::set_outside(Amount small, Amount large) { state_->tally.set_outside(small, large); }

std::optional<std::size_t> Allocator::room() const {
  const std::optional<std::size_t> limit = state_->pool.limit();
  if (!limit) return std::nullopt;
  return *limit - std::min(*limit, state_->core.reservations().current);
}

bool Allocator::reclaim(std::size_t bytes, const std::function<bool()>& attempt) {
  // The framework may have room in its own segments, which the pool takes for live.
  return state_->core.reclaim_chain().run({.bytes = bytes, .attempt = attempt, .is_live = true});
}

void Allocator::on_shortage(std::function<void()> release) {
  auto step = state_->core.reclaim_chain().add(
      ReclaimChain::Rank::frameworks,
      [&core = state_->core, release = std::move(release)](const Shortage& shortage) {
        release();
        if (core.release_and_attempt(shortage)) return ReclaimChain::Outcome::served;
        // The earlier steps may have given up while those segments counted as live.
        return shortage.round == 0 && !shortage.is_live ? ReclaimChain::Outcome::go_round
                                                        : ReclaimChain::Outcome::go_on;
      });
  const std::lock_guard guard(state_->mutex);
  state_->registrations.push_back(std::move(step));
}

void Allocator::on_pause(std::function<void(std::set<std::uintptr_t>&)> hook) {
  const auto held = std::make_shared<const PauseHook>(std::move(hook));
  state_->core.pauses().add_hook(held);
  const std::lock_guard guard(state_->mutex);
  state_->registrations.push_back(held);
}

Stats Allocator::stats() const { return state_->count(); }

void Allocator::note_failure() noexcept { state_->tally.note_failure(); }

void Allocator::reset_peaks() {
  state_->pool.reset_peaks();
  state_->count();
  state_->tally.reset_peaks();
}

void Allocator::reset_totals() {
  state_->count();
  state_->tally.reset_totals();
}

std::vector<AddressRange> Allocator::mapped() const {
  std::vector<AddressRange> ranges;
  for (const Interval& each : state_->core.inventory().mapped()) {
    ranges.push_back({each.begin, each.end});
  }
  std::ranges::sort(ranges, {}, &AddressRange::begin);
  return ranges;
}

std::vector<AddressRange> Allocator::small_segments() const {
  std::vector<AddressRange> ranges;
  for (const Interval& each : state_->core.inventory().small_segments()) {
    ranges.push_back({each.begin, each.end});
  }
  return ranges;
}

std::vector<BlockInfo> Allocator::blocks() const {
  std::vector<BlockInfo> blocks;
  for (const Inventory::Holding& each : state_->core.inventory().holdings()) {
    if (is_paused({each.address, each.address + 1})) continue;
    blocks.push_back(each.owner != nullptr && each.owner->framework == state_.get()
                         ? describe(reinterpret_cast<void*>(each.address), each.bytes, *each.owner)
                         : BlockInfo{each.address, align_up(each.bytes, kDefaultAlignment),
                                     each.bytes, nullptr, false});
  }
  std::ranges::sort(blocks, {}, &BlockInfo::address);
  return blocks;
}

std::uint64_t Allocator::layout_version() const noexcept { return state_->core.layout_changes(); }

void release_cached(const Pool& pool) {
  if (!PoolCore::of(pool).backend().is_lost()) PoolCore::of(pool).release_all();
}

void deallocate_after_device(const Pool& pool, void* pointer) {
  PoolCore::of(pool).hold_until_barrier(pointer);
  PoolCore::of(pool).deallocate_idle(pointer);
}

void wait_for_device(const Pool& pool) { PoolCore::of(pool).pass_barrier(Barrier::Graphs::spare); }

}  // namespace memlane::detail::framework
