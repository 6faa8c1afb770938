#include "trace/formats/pool_builder.hpp"

#include <algorithm>

#include "trace/limits.hpp"
#include "trace/source.hpp"

namespace memlane::trace {

Block& PoolBuilder::block_at(std::uint32_t index) {
  return (index & kInherited) != 0 ? inherited_[index ^ kInherited] : pool_.blocks[index];
}

Block* PoolBuilder::find(std::uint64_t key) {
  const auto entry = live_.find(key);
  return entry == live_.end() ? nullptr : &block_at(entry->second);
}

std::uint16_t PoolBuilder::number_stream(std::uint64_t stream) {
  const auto [entry, is_new] = streams_.try_emplace(stream, streams_.size());
  if (is_new) handles_.push_back(stream);
  if (streams_.size() > kMostStreams) {
    throw Flaw("more than the limit of " + std::to_string(kMostStreams) + " different streams");
  }
  return entry->second;
}

std::uint32_t PoolBuilder::add_event(Action action, std::uint32_t block, const Call& call) {
  if (pool_.events.size() + inherited_.size() >= kMostEvents) {
    throw Flaw("more than the limit of " + std::to_string(kMostEvents) + " events");
  }
  // Threads read the clock before their turn to write comes.
  const std::int64_t earliest = pool_.events.empty() ? 0 : pool_.events.back().time_ns;
  pool_.events.push_back(
      {std::max(call.time_ns, earliest), block, number_stream(call.stream), action});
  if (call.line != 0) pool_.lines.push_back(call.line);
  return pool_.events.size() - 1;
}

void PoolBuilder::require_room(std::uint64_t bytes) const {
  if (bytes > kMostLiveBytes - live_bytes_ - inherited_bytes_) {
    throw Flaw(std::to_string(bytes) + " bytes would make more than 2^56 live");
  }
}

void PoolBuilder::allocate(Block block, const Call& call) {
  require_room(block.bytes);
  live_bytes_ += block.bytes;
  block.allocated = add_event(Action::allocate, pool_.blocks.size(), call);
  block.stream = pool_.events.back().stream;
  live_.emplace(block.address, pool_.blocks.size());
  pool_.blocks.push_back(block);
}

void PoolBuilder::inherit(Block block, const Call& call) {
  require_room(block.bytes);
  inherited_bytes_ += block.bytes;
  block.stream = number_stream(call.stream);
  live_.emplace(block.address, inherited_.size() | kInherited);
  inherited_.push_back(block);
  if (call.line != 0) inherited_lines_.push_back(call.line);
}

void PoolBuilder::free(std::uint64_t key, const Call& call) {
  const std::uint32_t index = live_.extract(key).mapped();
  Block& block = block_at(index);
  block.freed = add_event(Action::free, index, call);
  if ((index & kInherited) == 0) live_bytes_ -= block.bytes;
}

void PoolBuilder::use(std::uint64_t key, const Call& call) {
  add_event(Action::use, live_.at(key), call);
}

void PoolBuilder::fail(Failure failure, const Call& call) {
  failure.event = add_event(Action::fail, pool_.failures.size(), call);
  pool_.failures.push_back(failure);
}

void PoolBuilder::reserve(std::uint64_t bytes) {
  if (bytes > kMostLiveBytes) throw Flaw("more than 2^56 bytes are reserved");
  if (!pool_.reserved.empty() && pool_.reserved.back().bytes == bytes) return;
  pool_.reserved.push_back({static_cast<std::uint32_t>(pool_.events.size()), bytes});
}

std::vector<std::uint64_t> PoolBuilder::live_keys() const {
  std::vector<std::uint64_t> keys;
  keys.reserve(live_.size());
  for (const auto& [key, index] : live_) keys.push_back(key);
  std::ranges::sort(keys);
  return keys;
}

std::uint32_t PoolBuilder::line_of(const Block& block) const {
  return pool_.lines.at(block.allocated);
}

void PoolBuilder::put_inherited_first() {
  const auto count = static_cast<std::uint32_t>(inherited_.size());
  pool_.inherited = count;
  for (Event& event : pool_.events) {
    if (event.action == Action::fail) continue;
    event.block = (event.block & kInherited) != 0 ? event.block ^ kInherited : event.block + count;
  }
  for (Failure& failure : pool_.failures) failure.event += count;
  for (Reservation& step : pool_.reserved) step.event += count;
  // What was reserved before the file's first event held the inherited blocks too.
  if (!pool_.reserved.empty() && pool_.reserved.front().event == count) pool_.reserved[0].event = 0;

  pool_.lines.insert(pool_.lines.begin(), inherited_lines_.begin(), inherited_lines_.end());
  pool_.blocks.insert(pool_.blocks.begin(), inherited_.begin(), inherited_.end());
  pool_.events.insert(pool_.events.begin(), count, {});
  for (std::uint32_t index = 0; index < pool_.blocks.size(); ++index) {
    Block& block = pool_.blocks[index];
    block.allocated = index < count ? index : block.allocated + count;
    if (block.freed != kNever) block.freed += count;
    if (index < count) pool_.events[index] = {.block = index, .stream = block.stream};
  }
}

PoolTrace PoolBuilder::finish() && {
  live_ = decltype(live_)();
  if (!inherited_.empty()) put_inherited_first();
  pool_.streams = streams_.size();
  std::uint64_t live = 0;
  for (std::size_t at = 0; at < pool_.events.size(); ++at) {
    const Event& event = pool_.events[at];
    if (event.action == Action::free) live -= pool_.blocks[event.block].bytes;
    if (event.action == Action::allocate) live += pool_.blocks[event.block].bytes;
    if (live > pool_.peak_live_bytes) {
      pool_.peak_live_bytes = live;
      pool_.events_to_peak = at + 1;
    }
  }
  return std::move(pool_);
}

}  // namespace memlane::trace
