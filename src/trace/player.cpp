#include "trace/player.hpp"

#include <algorithm>
#include <limits>

#include <memlane/detail/dry_pool.hpp>

namespace memlane::trace {
namespace {

/// Leaves only the slack to the environment, whose settings are meant for the recorded program.
Pool make_pool(const PoolTrace& trace, const Device& device, std::optional<std::size_t> limit) {
  const PoolOptions options{
      .limit = limit.value_or(std::numeric_limits<std::size_t>::max()),
      .move_pages = trace.kind != "pinned" && trace.kind != "managed" && trace.kind != "shared",
      .pass_through = false,
      .guard = GuardMode::off,
      .report_leaks = false,
      .stream_waits = false,
      .spill = false};
  Pool pool = uses_device(trace, device) ? Pool(device, options) : detail::make_dry_pool(options);
  pool.set_limit(limit);
  return pool;
}

}  // namespace

bool uses_device(const PoolTrace& trace, const Device& device) {
  return device.type() != DeviceType::cpu && trace.kind == "device";
}

Player::Player(const PoolTrace& trace, const Device& device, std::optional<std::size_t> limit)
    : trace_(&trace), pool_(make_pool(trace, device, limit)), pointers_(trace.blocks.size()) {
  do {
    streams_.emplace_back(pool_.device());
  } while (streams_.size() < trace.streams);
}

void Player::play(const Event& event) {
  const Stream& stream = streams_[event.stream];
  if (event.action == Action::allocate) {
    const Block& block = trace_->blocks[event.block];
    const std::size_t alignment = std::size_t{1} << block.alignment_log2;
    pointers_[event.block] =
        pool_.allocate(block.bytes, stream, std::max(alignment, kDefaultAlignment));
  } else if (event.action == Action::free) {
    pool_.deallocate(pointers_[event.block], stream);
  } else if (event.action == Action::use) {
    pool_.record_use(pointers_[event.block], stream);
  }
}

void Player::retry(const Failure& failure) {
  static_cast<void>(pool_.allocate(failure.bytes, streams_[trace_->events[failure.event].stream]));
}

}  // namespace memlane::trace
