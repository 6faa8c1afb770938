#include "residency/tracked_buffers.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace memlane::detail {
namespace {

/// About a layer's uses. Among few buffers, a use that comes again so soon is only their cycle.
constexpr std::uint64_t kLongestTurn = 16;
constexpr std::size_t kFewestPruned = 64;

bool is_gone(const TrackedBuffer& buffer) noexcept {
  return buffer.watch && buffer.watch->is_gone();
}

}  // namespace

TrackedBuffer* TrackedBuffers::find(AddressRange range) noexcept {
  TrackedBuffer* buffer = at(range.begin);
  return buffer != nullptr && buffer->range.end == range.end && !is_gone(*buffer) ? buffer
                                                                                  : nullptr;
}

TrackedBuffer* TrackedBuffers::at(Address address) noexcept {
  const auto entry = buffers_.find(address);
  return entry != buffers_.end() ? &entry->second : nullptr;
}

TrackedBuffer* TrackedBuffers::first_within(AddressRange range) noexcept {
  for (auto entry = buffers_.lower_bound(range.begin);
       entry != buffers_.end() && entry->first < range.end; ++entry) {
    if (!is_gone(entry->second)) return &entry->second;
  }
  return nullptr;
}

TrackedBuffer& TrackedBuffers::add(TrackedBuffer buffer) {
  if (buffers_.size() >= prune_at_) {
    std::erase_if(buffers_, [&](const auto& entry) {
      if (!is_gone(entry.second)) return false;
      order_.forget(entry.first);
      return true;
    });
    prune_at_ = 2 * buffers_.size() + kFewestPruned;
  }
  const Address address = buffer.range.begin;
  order_.forget(address);
  return buffers_.insert_or_assign(address, std::move(buffer)).first->second;
}

void TrackedBuffers::remove(Address address) noexcept {
  order_.forget(address);
  buffers_.erase(address);
}

void TrackedBuffers::note_escape(AddressRange range, std::unique_ptr<const BufferWatch> watch) {
  if (escaped_.size() >= prune_escaped_at_) {
    std::erase_if(escaped_, [](const auto& entry) { return is_gone(entry.second); });
    prune_escaped_at_ = 2 * escaped_.size() + kFewestPruned;
  }
  // Whatever overlaps a living block is that block, or is gone.
  auto first = escaped_.lower_bound(range.begin);
  if (first != escaped_.begin() && std::prev(first)->second.range.end > range.begin) --first;
  escaped_.erase(first, escaped_.lower_bound(range.end));
  escaped_[range.begin] = {.range = range, .watch = std::move(watch)};
}

bool TrackedBuffers::has_escaped(AddressRange range) const noexcept {
  for (auto entry = escaped_.lower_bound(range.end); entry != escaped_.begin();) {
    if ((--entry)->second.range.end <= range.begin) break;
    if (!is_gone(entry->second)) return true;
  }
  return false;
}

void TrackedBuffers::note_use(TrackedBuffer& buffer) {
  ++uses_;
  // What is used only once, as an activation is, would be noise in the order.
  if (buffer.first_use != 0) {
    order_.note(buffer.range.begin);
    has_repeated_ = true;
    const std::uint64_t distance = uses_ - buffer.latest_use;
    if (distance > 1 && distance <= kLongestTurn && buffers_.size() > 2 * kLongestTurn)
      has_turned_back_ = true;
  } else {
    buffer.first_use = uses_;
  }
  buffer.latest_use = uses_;
  buffer.idle_periods = 0;
  passes_ = std::max(passes_, ++buffer.uses_in_period);
}

void TrackedBuffers::end_period() noexcept {
  for (auto& [address, buffer] : buffers_) {
    if (std::exchange(buffer.uses_in_period, 0) == 0) ++buffer.idle_periods;
  }
  passes_ = 0;
}

}  // namespace memlane::detail
