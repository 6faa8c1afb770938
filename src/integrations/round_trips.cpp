#include <memlane/detail/round_trips.hpp>

#include <array>
#include <stdexcept>
#include <utility>
#include <vector>

#include "base/message.hpp"
#include "integrations/allocator_state.hpp"
#include "residency/queued_copy.hpp"

namespace memlane::detail::framework {
namespace {

/// One batch arrives, one is worked on and one returns, and the fourth takes up the slack.
constexpr std::size_t kBatchesUnderWay = 4;
/// The first batch's arrival and the last one's return leave half of the link idle.
constexpr std::size_t kLargestBatch = 16 * kMiB;
/// With less, the host cannot queue them as fast as the link takes them.
constexpr std::size_t kSmallestBatch = 4 * kMiB;

}  // namespace

struct RoundTrips::State {
  struct Trip {
    AddressRange home;
    Address copy = 0;
  };

  State(Allocator::State& allocator, NativeStream handle)
      : core(allocator.core),
        owner(allocator.streams.context_of(handle)),
        stream(Stream::borrow(allocator.pool.device(), handle)),
        up(allocator.pool.device()),
        down(allocator.pool.device()) {}

  PoolCore& core;
  StreamContext& owner;
  const Stream stream;
  const Stream up;
  const Stream down;
  void* memory = nullptr;
  std::size_t batch_bytes = 0;
  std::array<Event, kBatchesUnderWay> returns;  // Of the last batch in each part of the memory.
  std::size_t part = 0;
  std::size_t used = 0;
  std::vector<Trip> trips;
};

std::unique_ptr<RoundTrips> RoundTrips::begin(Allocator& allocator, NativeStream stream) {
  PoolCore& core = allocator.state().core;
  const Backend& backend = core.state.backend;
  if (core.guarded || core.state.settings.pass_through ||
      !can_borrow(allocator.pool().device(), stream) ||
      (stream != nullptr && !backend.known_not_capturing(stream))) {
    return nullptr;
  }
  std::unique_ptr<RoundTrips> trips(
      new RoundTrips(std::make_unique<State>(allocator.state(), stream)));
  State& state = *trips->state_;
  for (std::size_t bytes = kLargestBatch; bytes >= kSmallestBatch; bytes /= 2) {
    state.memory =
        core.allocator.try_allocate(Side::device, kBatchesUnderWay * bytes,
                                    state.owner.exclusive_stream, kGrain, {.owner = &state.owner});
    if (state.memory == nullptr) continue;
    state.batch_bytes = bytes;
    // The stream's work so far may write the ranges, and may still use this memory.
    state.up.wait(state.stream.record());
    return trips;
  }
  return nullptr;
}

RoundTrips::RoundTrips(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}

RoundTrips::~RoundTrips() {
  State& state = *state_;
  if (state.memory == nullptr) return;
  try {
    try {
      for (const Stream& side : {state.up, state.down}) state.stream.wait(side.record());
    } catch (const std::exception&) {
      state.core.state.backend.drain();
    }
    state.core.deallocator.deallocate_exclusive(state.memory, state.owner);
  } catch (...) {
    report_current_exception("ending an update of spilled memory, whose room stays taken");
  }
}

std::size_t RoundTrips::room() const noexcept { return state_->batch_bytes - state_->used; }

void* RoundTrips::fetch(AddressRange home) {
  State& state = *state_;
  const std::size_t bytes = home.end - home.begin;
  const Address next =
      reinterpret_cast<Address>(state.memory) + state.part * state.batch_bytes + state.used;
  const std::size_t padding = (home.begin - next) % kAlignment;
  if (padding + bytes > room()) throw std::length_error("the batch has no room for the range");
  if (state.trips.empty()) state.up.wait(state.returns.at(state.part));
  const Address copy = next + padding;
  state.trips.reserve(state.trips.size() + 1);
  queue_copy(state.core.state.backend, copy, home.begin, bytes, state.up.native());
  state.trips.push_back({home, copy});
  state.used += padding + bytes;
  state.core.state.heaps.spill->fetched_bytes += bytes;
  return reinterpret_cast<void*>(copy);
}

void RoundTrips::run(const std::function<void()>& work) {
  State& state = *state_;
  state.stream.wait(state.up.record());
  work();
  state.down.wait(state.stream.record());
  for (const auto& [home, copy] : std::exchange(state.trips, {})) {
    queue_copy(state.core.state.backend, home.begin, copy, home.end - home.begin,
               state.down.native());
  }
  state.returns.at(state.part) = state.down.record();
  state.part = (state.part + 1) % kBatchesUnderWay;
  state.used = 0;
}

}  // namespace memlane::detail::framework
