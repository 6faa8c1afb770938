#include <stdexcept>
#include <string>
#include <utility>

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "integrations/allocator_state.hpp"
#include "integrations/external_blocks.hpp"
#include "integrations/stream_users.hpp"
#include "pool/unused_memory.hpp"
#include "residency/pauses.hpp"

namespace memlane::detail::framework {
namespace {

BlockInfo describe(const void* pointer, std::size_t requested,
                   const StreamContext& owner) noexcept {
  NativeStream stream = owner.exclusive_stream.native();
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

void release_all(PoolCore& core, const Framework* emptier) {
  core.reclaimer.release_all({emptier});
  Backend& backend = core.state.backend;
  if (backend.has_other_contexts()) backend.drain();  // The program may destroy them next.
}

HeapGroup& open_heaps(PoolState& pool) {
  const PoolLock lock(pool);
  return pool.heaps.main.add_framework();
}

/// How much of a framework's live blocks has been spilled. It needs the lock.
std::size_t spilled_bytes_of(const Framework& framework, PoolState& pool) {
  const std::optional<Spill>& spill = pool.heaps.spill;
  if (!spill || spill->bytes() == 0) return 0;
  std::size_t bytes = 0;
  pool.large_blocks.for_each([&](const Block& block) {
    if (block.origin.owner == nullptr || block.origin.owner->framework != &framework) return;
    const AddressRange part = spill->on_host({block.address, block.end()});
    bytes += part.end - part.begin;
  });
  return bytes;
}

}  // namespace

Allocator::State::State(const Pool& shared)
    : Framework(open_heaps(shared.core().state)), pool(shared), core(pool.core()) {
  registrations.push_back(core.state.reclaim_chain.add(ReclaimChain::Rank::quarantine,
                                                       [this](const Shortage& shortage) {
                                                         if (shortage.round == 0)
                                                           tally.note_retry();
                                                         return ReclaimChain::Outcome::go_on;
                                                       }));
}

void Allocator::State::add_step(ReclaimChain::Step step) {
  auto held = core.state.reclaim_chain.add(ReclaimChain::Rank::frameworks, std::move(step));
  const std::lock_guard guard(mutex);
  registrations.push_back(std::move(held));
}

std::size_t Allocator::State::live_bytes() const noexcept {
  return tally.own_requested_bytes() + segment_bytes;
}

BlockInfo Allocator::State::allocate_slowly(std::size_t bytes, const Origin& origin) {
  const Stream& stream = origin.owner->exclusive_stream;
  std::shared_ptr<const void> context = core.state.backend.use_context(stream.native(), {});
  void* pointer = core.allocate(bytes, stream, kGrain, nullptr, origin);
  if (context) {
    try {
      users.add_context(pointer, std::move(context));
    } catch (const std::bad_alloc&) {
      streams.deallocate(pointer, {});
      throw;
    }
  }
  const BlockInfo block = describe(pointer, bytes, *origin.owner);
  tally.add(block);
  try {
    if (core.state.heaps.account.growths.get() != growths_seen) count();
  } catch (const std::bad_alloc&) {
    // The peak is noted at the next look.
  }
  return block;
}

Stats Allocator::State::count() {
  growths_seen = core.state.heaps.account.growths.get();
  Stats stats = tally.stats();
  std::size_t resident = tally.own_requested_bytes();
  const std::vector<Address> paused =
      is_anything_paused() ? Pauses::of(core, "stats").blocks() : std::vector<Address>();
  for (const Address address : paused) {
    core.state.with_block(address, [&](const Block& block) {
      if (block.origin.owner == nullptr || block.origin.owner->framework != this) return;
      const std::size_t bytes = block.requested;
      take_out(stats.all, bytes);
      take_out(bytes <= kLargestSmall ? stats.small : stats.large, bytes);
      resident -= std::min(resident, bytes);
    });
  }
  std::size_t reserved = 0;
  {
    const PoolLock lock(core.state, "stats");
    HeapSet& all = core.state.heaps;
    const std::size_t besides = spilled_bytes_of(*this, core.state) + common_unused_bytes(all);
    reserved = all.held_by(*this) + besides;
    const std::size_t for_blocks = heaps.reserved() - heaps.evicted() + besides;
    stats.idle_bytes = for_blocks - std::min(for_blocks, resident);
    stats.small_reserved_bytes = all.segments.bytes();
  }
  tally.note_reserved(std::max(reserved, stats.all.bytes.current));
  stats.reserved_bytes = tally.stats().reserved_bytes;
  stats.reserved_bytes.peak = std::max(stats.reserved_bytes.peak, stats.all.bytes.peak);
  return stats;
}

Allocator::Allocator(const Pool& pool) : state_(std::make_unique<State>(pool)) {}

Allocator::~Allocator() = default;

const Pool& Allocator::pool() const noexcept { return state_->pool; }

BlockInfo Allocator::allocate(std::size_t bytes, NativeStream stream) {
  State& state = *state_;
  PoolCore& core = state.core;
  StreamContext& owner = state.streams.context_of(stream);
  const Origin origin{.scope = current_origin().scope, .owner = &owner};
  const Backend& backend = core.state.backend;
  const bool is_usual = state.streams.is_plain() && bytes < detail::Allocator::kLargestRequest &&
                        backend.is_in_primary_context(native_of(stream)) &&
                        (stream == nullptr || backend.known_not_capturing(stream));
  void* pointer =
      is_usual ? core.allocator.take_ready(owner, {align_up(bytes, kGrain), kGrain}, bytes, origin)
               : nullptr;
  if (pointer == nullptr) [[unlikely]] {
    return state.allocate_slowly(bytes, origin);
  }
  const BlockInfo block = describe(pointer, bytes, owner);
  state.tally.add(block);
  return block;
}

std::optional<BlockInfo> Allocator::deallocate(void* pointer, StreamRef current) noexcept {
  State& state = *state_;
  if (state.core.state.backend.is_lost()) return BlockInfo{};
  try {
    state.users.before_free(pointer);
    const OwnedBlock freed = state.streams.deallocate(pointer, current);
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
  const OwnedBlock block = state_->streams.find(pointer);
  if (block.owner == nullptr) return std::nullopt;
  return describe(pointer, block.requested, *block.owner);
}

bool Allocator::record_stream(const void* pointer, StreamRef stream) {
  State& state = *state_;
  state.core.state.backend.require_usable("record_stream");
  const std::optional<BlockInfo> block = find(pointer);
  if (!block) return false;
  const bool is_its_own =
      Device::cuda(stream.gpu) == state.pool.device() && stream.handle == block->stream;
  if (!is_its_own) state.users.add_stream(pointer, stream);
  return true;
}

void Allocator::release_cached() {
  if (!state_->core.state.backend.is_lost()) release_all(state_->core, state_.get());
}

void Allocator::expect_capture(NativeStream stream) noexcept {
  state_->core.state.backend.expect_capture(stream);
}

void Allocator::hold_for_graph(NativeStream stream, const std::shared_ptr<const void>& graph) {
  PoolState& pool = state_->core.state;
  pool.backend.note_user(native_of(stream));
  static_cast<void>(pool.backend.use_context(native_of(stream), graph));
  StreamContext& context = state_->streams.context_of(stream);
  const PoolLock lock(pool, "capture");
  pool.contexts.hold_for_graph(context, graph);
}

void Allocator::join_capture(NativeStream stream) {
  hold_for_graph(stream, state_->core.state.backend.join_capture(stream));
}

void Allocator::set_fraction(double fraction) {
  if (!(fraction >= 0 && fraction <= 1)) {
    throw std::invalid_argument("the memory fraction " + std::to_string(fraction) +
                                " is not between 0 and 1");
  }
  const auto total = static_cast<double>(state_->pool.device().mem_info().total);
  state_->quota = fraction < 1 ? static_cast<std::size_t>(total * fraction) : SIZE_MAX;
  state_->fraction = fraction;
  {
    const PoolLock lock(state_->core.state);
    state_->heaps.lends = !state_->has_quota();
  }
  if (const std::optional<std::size_t> most = limit()) state_->pool.trim(*most);
}

std::optional<std::size_t> Allocator::limit() const {
  const PoolLock lock(state_->core.state, "limit");
  return state_->core.state.limit_for(state_.get());
}

double Allocator::fraction() const { return state_->fraction; }

void Allocator::add_segment(AddressRange segment) {
  add_external(state_->core, segment, with_call_site(current_origin()));
  state_->segment_bytes += segment.end - segment.begin;
  state_->count();
}

void Allocator::remove_segment(AddressRange segment) {
  state_->segment_bytes -= remove_external(state_->core, segment);
}

void Allocator::set_outside(Amount small, Amount large) { state_->tally.set_outside(small, large); }

std::optional<std::size_t> Allocator::room() const {
  PoolState& pool = state_->core.state;
  const PoolLock lock(pool, "limit");
  const std::optional<std::size_t> most = pool.limit_for(state_.get());
  if (!most) return std::nullopt;
  return pool.heaps.room_under(*most);
}

bool Allocator::reclaim(std::size_t bytes, const std::function<bool()>& attempt) {
  // The framework may have room in its own segments, which the pool takes for live.
  return state_->core.state.reclaim_chain.run(
      {.bytes = bytes, .attempt = attempt, .framework = state_.get(), .is_live = true});
}

void Allocator::on_shortage(std::function<void()> release) {
  state_->add_step([&core = state_->core, release = std::move(release)](const Shortage& shortage) {
    release();
    if (core.reclaimer.release_and_attempt(shortage)) return ReclaimChain::Outcome::served;
    // The earlier steps may have given up while those segments counted as live.
    return shortage.round == 0 && !shortage.is_live ? ReclaimChain::Outcome::go_round
                                                    : ReclaimChain::Outcome::go_on;
  });
}

void Allocator::before_taking_from_others(std::function<void()> collect) {
  state_->add_step([&state = *state_, collect = std::move(collect)](const Shortage& shortage) {
    if (shortage.framework == &state && state.core.reclaimer.could_others_help(shortage)) collect();
    return ReclaimChain::Outcome::go_on;
  });
}

void Allocator::on_pause(std::function<void(std::set<std::uintptr_t>&)> hook) {
  const auto held = std::make_shared<const PauseHook>(std::move(hook));
  Pauses::of(state_->core, "on_pause").add_hook(held);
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
  std::vector<AddressRange> ranges = state_->core.reports.mapped();
  std::ranges::sort(ranges, {}, &AddressRange::begin);
  return ranges;
}

std::vector<AddressRange> Allocator::small_segments() const {
  const PoolLock lock(state_->core.state, "snapshot");
  return state_->core.state.heaps.segments.ranges();
}

std::vector<BlockInfo> Allocator::blocks() const {
  std::vector<BlockInfo> blocks;
  for (const Reports::Holding& each : state_->core.reports.holdings()) {
    if (is_paused({each.address, each.address + 1})) continue;
    blocks.push_back(each.owner != nullptr && each.owner->framework == state_.get()
                         ? describe(reinterpret_cast<void*>(each.address), each.bytes, *each.owner)
                         : BlockInfo{each.address, align_up(each.bytes, kDefaultAlignment),
                                     each.bytes, nullptr, false});
  }
  std::ranges::sort(blocks, {}, &BlockInfo::address);
  return blocks;
}

std::uint64_t Allocator::layout_version() const noexcept {
  return state_->core.state.heaps.account.layout_changes.get();
}

void release_cached(const Pool& pool) {
  PoolCore& core = pool.core();
  if (!core.state.backend.is_lost()) release_all(core, nullptr);
}

std::size_t idle_bytes(const Pool& pool) {
  const PoolLock lock(pool.core().state, "stats");
  return common_unused_bytes(pool.core().state.heaps);
}

void deallocate_after_device(const Pool& pool, void* pointer) {
  hold_until_barrier(pool.core(), pointer);
  pool.core().deallocate_idle(pointer);
}

void wait_for_device(const Pool& pool) { pool.core().reclaimer.pass_barrier({}); }

}  // namespace memlane::detail::framework
