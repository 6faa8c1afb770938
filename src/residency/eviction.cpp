#include "residency/eviction.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include <memlane/error.hpp>

#include "base/at_scope_end.hpp"
#include "base/message.hpp"
#include "pool/paused_addresses.hpp"
#include "residency/finish_devices.hpp"
#include "residency/pauses.hpp"

namespace memlane::detail {
namespace {

/// One copy is in use while the next arrives, and half of a third leaves room for smaller ones.
constexpr std::size_t kHalfCopiesInRing = 5;
/// Copies that are still there when the uses turn back serve again, which pays for their room.
constexpr std::size_t kHalfCopiesWithTurns = 10;
/// What the ring takes is streamed too. It passes the first share only to hold one copy.
constexpr std::size_t kCeilingPerRingByte = 8;
constexpr std::size_t kCeilingPerCopyByte = 3;

}  // namespace

void Eviction::start() {
  const std::lock_guard starting(moving_);
  if (has_started_) return;
  step_ = pool_.reclaim_chain.add(ReclaimChain::Rank::eviction, [this](const Shortage& shortage) {
    if (!may_wait_for_device() || mover_ == std::this_thread::get_id()) {
      return ReclaimChain::Outcome::go_on;
    }
    const std::lock_guard guard(moving_);
    mover_ = std::this_thread::get_id();
    const AtScopeEnd leave([&] { mover_ = std::thread::id(); });
    return shortage.attempt() || evictor_.make_room(shortage) ? ReclaimChain::Outcome::served
                                                              : ReclaimChain::Outcome::go_on;
  });
  pause_hook_ = std::make_shared<const PauseHook>([this](std::set<Address>& kept) {
    const std::lock_guard guard(streaming_);
    if (streamer_.ring.bytes() != 0) kept.insert(streamer_.ring.memory().begin);
  });
  Pauses::of(core_, "spill").add_hook(pause_hook_);
  has_started_ = true;
}

Eviction& Eviction::of(PoolCore& core, const char* operation) {
  PoolState& pool = core.state;
  if (!pool.heaps.spill) {
    throw std::invalid_argument(
        std::string(operation) + ": the pool on " + pool.describe() +
        (pool.settings.spill ? " has no host pages to spill to" : " was made without `spill`"));
  }
  {
    const PoolLock lock(pool, operation);
    if (!core.eviction) core.eviction = std::make_unique<Eviction>(core);
  }
  auto& eviction = static_cast<Eviction&>(*core.eviction);
  if (!eviction.has_started_) eviction.start();
  return eviction;
}

void Eviction::add(AddressRange block) {
  const std::lock_guard guard(streaming_);
  streamer_.ring.drop(block);
  streamer_.buffers.add({.range = block, .may_fetch_ahead = true});
}

void Eviction::remove(Address block) {
  std::unique_lock lock(streaming_);
  const AddressRange range = streamer_.buffers.at(block)->range;
  streamer_.ring.drop(range);
  streamer_.buffers.remove(block);
  if (streamer_.buffers.empty()) drop_ring();
  auto* pointer = reinterpret_cast<void*>(block);
  if (bytes_on_host(range) != 0) core_.record_use(pointer, streamer_.side_stream());
  lock.unlock();
  core_.deallocate_idle(pointer);
  collect_freed();
}

void Eviction::collect_freed() {
  const PoolLock lock(pool_);
  pool_.heaps.spill->collect(pool_.heaps.begin_search());
}

Eviction::Use Eviction::hold(AddressRange block, const Stream& stream, bool writes) {
  const bool is_captured = stream.is_capturing();
  // Its resume would take the host pages from under the graph.
  if (is_captured) {
    require_unmarked(reinterpret_cast<const void*>(block.begin), block.end - block.begin);
  }
  if (!is_captured) prepare(block);
  const std::lock_guard guard(streaming_);
  TrackedBuffer& buffer = *streamer_.buffers.at(block.begin);
  if (is_captured && buffer.held_copy != nullptr) {
    throw CaptureError("a graph cannot use it while a view from before the capture exists");
  }
  streamer_.buffers.note_use(buffer);
  if (is_captured) {
    // A graph may write it at any time from now on, and must find the last copy at home.
    buffer.last_use.synchronize();
    core_.record_use(reinterpret_cast<const void*>(block.begin), stream);
    buffer.is_fixed = true;
  } else if (buffer.held_copy != nullptr) {
    static_cast<void>(streamer_.hold(block, &buffer, stream));
  } else {
    stream.wait(buffer.last_use);  // The copy home may be on another stream.
    if (buffer.holds == 0 && !buffer.is_fixed && bytes_on_host(block) != 0) {
      buffer.held_copy = streamer_.hold(block, &buffer, stream);
    }
  }
  ++buffer.holds;
  buffer.is_quiet = false;
  if (buffer.is_fixed) buffer.may_fetch_ahead = false;
  if (buffer.held_copy != nullptr) {
    buffer.is_dirty = buffer.is_dirty || writes;
  } else if (writes) {
    streamer_.ring.drop(block);
  }
  if (!is_captured) try_fetching_ahead();
  return {buffer.held_copy != nullptr ? buffer.held_copy->address : block.begin, buffer.held_copy};
}

void Eviction::release(Address block, const Stream& stream) noexcept {
  if (pool_.backend.is_lost()) return;
  const std::lock_guard guard(streaming_);
  TrackedBuffer& buffer = *streamer_.buffers.at(block);
  FetchRing::Copy* copy = buffer.held_copy;
  try {
    Stream follower = stream;
    if (stream.is_capturing()) {
      // The work from before the capture can be marked by no event.
      if (!buffer.is_fixed) pool_.backend.drain();
      follower = Stream(stream.device());
    }
    if (copy != nullptr && buffer.holds == 1 && buffer.is_dirty) {
      streamer_.write_back(*copy, buffer.range, follower);
      buffer.is_dirty = false;
    }
    if (bytes_on_host(buffer.range) != 0) {
      follower.wait(buffer.last_use);
      buffer.last_use = follower.record();
    }
    core_.record_use(reinterpret_cast<const void*>(block), follower);
    if (copy != nullptr) streamer_.release(*copy, follower);
  } catch (...) {
    // The hold stands, so later uses still find what was written.
    return report_current_exception("ending the use of an evictable buffer");
  }
  if (--buffer.holds == 0) buffer.held_copy = nullptr;
  try_fetching_ahead();
}

void Eviction::prefetch(Address block) {
  std::unique_lock lock(streaming_);
  const AddressRange range = streamer_.buffers.at(block)->range;
  lock.unlock();
  prepare(range);
  lock.lock();
  streamer_.fetch_ahead(*streamer_.buffers.at(block));
}

void Eviction::set_framework(const Framework* framework, HoldThreads hold_threads) {
  const std::lock_guard guard(moving_);
  evictor_.set_framework(framework, std::move(hold_threads));
}

Eviction::Use Eviction::begin_read(const Read& read, const Stream& stream) {
  if (stream) prepare(read.range);
  const std::lock_guard guard(streaming_);
  const bool is_watched = read.is_watched && !streamer_.buffers.has_escaped(read.range);
  TrackedBuffer* buffer = nullptr;
  if (read.watch) {
    buffer = streamer_.buffers.find(read.range);
    if (buffer == nullptr) {
      streamer_.ring.drop({read.range.begin, read.range.begin + 1});
      buffer = &streamer_.buffers.add({.range = read.range, .watch = read.watch()});
    }
    if (buffer->first_use == 0 && buffer->role != Role::state) buffer->role = Role::frozen;
    if (read.is_trained) buffer->role = Role::trained;
    if (!is_watched) streamer_.forget_copies({read.range.begin, read.range.begin + 1});
    streamer_.buffers.note_use(*buffer);
  }
  if (!stream) return {read.range.begin};
  FetchRing::Copy* copy = bytes_on_host(read.range) != 0
                              ? streamer_.hold(read.range, is_watched ? buffer : nullptr, stream)
                              : nullptr;
  if (buffer == nullptr) return {copy != nullptr ? copy->address : read.range.begin, copy};
  if (copy != nullptr && is_watched && !buffer->may_fetch_ahead) {
    // This copy has followed the last write.
    buffer->last_use = copy->arrival;
    buffer->may_fetch_ahead = true;
  }
  try_fetching_ahead();
  return {copy != nullptr ? copy->address : read.range.begin, copy};
}

void Eviction::finish_read(Use use, const Stream& stream) noexcept {
  if (use.copy == nullptr) return;
  const std::lock_guard guard(streaming_);
  streamer_.release(*use.copy, stream);
  try_fetching_ahead();
}

void Eviction::note_write(AddressRange range) noexcept {
  const std::lock_guard guard(streaming_);
  streamer_.forget_copies(range);
}

void Eviction::note_escape(AddressRange range, std::unique_ptr<const BufferWatch> watch) {
  const std::lock_guard guard(streaming_);
  streamer_.buffers.note_escape(range, std::move(watch));
  streamer_.forget_copies(range);
}

void Eviction::keep_resident(std::set<Address> blocks) {
  const std::lock_guard guard(streaming_);
  evictor_.keep_resident(std::move(blocks));
}

void Eviction::expect_state(bool is_expected) {
  const std::lock_guard guard(moving_);
  evictor_.expect_state(is_expected);
}

void Eviction::note_state(AddressRange range, const MakeWatch& watch) {
  const std::lock_guard guard(streaming_);
  track(range, watch, Role::state);
}

void Eviction::note_lookup(AddressRange table, bool is_sparse, const MakeWatch& watch) {
  const std::lock_guard guard(streaming_);
  TrackedBuffer& buffer = track(table, watch, Role::unknown);
  // One that is also read whole, as a tied weight is, keeps the role that it has from that.
  if (buffer.first_use == 0) buffer.role = is_sparse ? Role::idle : Role::unknown;
  buffer.idle_periods = 0;
}

TrackedBuffer& Eviction::track(AddressRange range, const MakeWatch& watch, Role role) {
  if (TrackedBuffer* known = streamer_.buffers.find(range)) return *known;
  streamer_.ring.drop(range);
  return streamer_.buffers.add({.range = range, .watch = watch(), .role = role});
}

std::size_t Eviction::bytes_on_host(AddressRange range) const {
  const AddressRange part = streamer_.on_host(range);
  return part.end - part.begin;
}

void Eviction::prepare(AddressRange range) {
  const Spill& spill = *pool_.heaps.spill;
  if (!may_wait_for_device()) return;
  std::unique_lock streaming(streaming_);
  if (!spill.is_in_use) return drop_ring();
  review_after(evictor_.patience() + 1, streaming);
  if (!spill.is_in_use) return drop_ring();
  const std::size_t bytes = range.end - range.begin;
  const std::size_t halves =
      streamer_.buffers.has_turned_back() ? kHalfCopiesWithTurns : kHalfCopiesInRing;
  const std::size_t wanted = halves * (bytes + FetchRing::kAlignment) / 2;
  if (wanted <= ring_wanted_ || streamer_.ring.is_held() || bytes_on_host(range) == 0) return;
  ring_wanted_ = wanted;
  streaming.unlock();
  grow_ring(bytes, wanted);
}

void Eviction::end_step() {
  if (!may_wait_for_device() || !pool_.heaps.spill->is_in_use) return;
  std::unique_lock streaming(streaming_);
  // A whole step has surely had its peak, so a forward and a backward pass are enough.
  review_after(evictor_.patience() / 2, streaming);
  if (!pool_.heaps.spill->is_in_use) drop_ring();
}

void Eviction::review_after(std::uint32_t passes, std::unique_lock<std::mutex>& streaming) {
  if (streamer_.buffers.passes_in_period() < passes) return;
  streamer_.buffers.end_period();
  streaming.unlock();
  collect_freed();
  if (const std::unique_lock moving(moving_, std::try_to_lock); moving) evictor_.review();
  streaming.lock();
}

std::size_t Eviction::find_ceiling() {
  const std::lock_guard guard(moving_);
  return evictor_.find_ceiling();
}

void Eviction::grow_ring(std::size_t bytes, std::size_t wanted) {
  const std::size_t ceiling = find_ceiling();
  if (bytes > ceiling / kCeilingPerCopyByte) return;
  std::unique_lock streaming(streaming_);
  const std::size_t before = streamer_.ring.bytes();
  std::size_t host_room = 0;
  {
    const PoolLock lock(pool_);
    host_room = pool_.heaps.spill->room();
  }
  // What it displaces goes to the host, where the program may yet need the room.
  const std::size_t most = std::min(ceiling / kCeilingPerRingByte, before + host_room / 2);
  const std::size_t size = std::max(bytes + FetchRing::kAlignment, std::min(wanted, most));
  if (size <= before) return;
  drop_ring();
  ring_wanted_ = wanted;
  streaming.unlock();
  if (!make_ring(size) && before != 0) make_ring(before);
}

bool Eviction::make_ring(std::size_t bytes) {
  static const auto* const name = new std::string("fetched copies");
  void* memory = nullptr;
  try {
    memory = core_.allocate(bytes, {}, FetchRing::kAlignment, nullptr, {.name = name});
  } catch (const OutOfMemory&) {
    return false;
  }
  const auto begin = reinterpret_cast<Address>(memory);
  const std::lock_guard guard(streaming_);
  if (streamer_.ring.bytes() == 0 && bytes_on_host({begin, begin + bytes}) == 0) {
    streamer_.ring.reset({begin, begin + bytes});
    has_ring_ = true;
  } else {
    core_.deallocate_idle(memory);
  }
  return has_ring_;
}

bool Eviction::release_unused_ring() {
  if (!has_ring_ || pool_.heaps.spill->is_in_use || pool_.backend.is_lost()) return false;
  const std::lock_guard guard(streaming_);
  drop_ring();
  return !has_ring_;
}

void Eviction::drop_ring() {
  FetchRing& ring = streamer_.ring;
  if (ring.is_held()) return;
  ring_wanted_ = 0;
  if (ring.bytes() == 0) return;
  ring.follow_all(streamer_.side_stream());
  core_.deallocate(reinterpret_cast<void*>(ring.memory().begin), streamer_.side_stream());
  ring.reset({});
  has_ring_ = false;
}

void Eviction::try_fetching_ahead() noexcept {
  try {
    streamer_.fetch_ahead();
  } catch (const std::exception&) {
    // A failure of the device shows at the program's next call.
  }
}

void Eviction::end_all() noexcept {
  try {
    const std::lock_guard guard(streaming_);
    drop_ring();
  } catch (...) {
    report_current_exception("freeing the fetched copies");
  }
}

void Eviction::forget_other_threads() noexcept {
  std::construct_at(&moving_);
  std::construct_at(&streaming_);
  mover_ = std::thread::id();
}

}  // namespace memlane::detail
