// PyTorch's viewers want every block inside a segment at every moment, and add up the segments to
// show what is reserved. The shared pool has none, since its pages move, so they are made up here:
// a block gets a segment of its own, which stays on as cache until its addresses or its bytes are
// needed. The rest of what is reserved appears as empty segments at addresses that no block has.
#include <map>
#include <set>

#include <memlane/detail/framework.hpp>

#include "pool/block.hpp"

namespace memlane::detail::framework {
namespace {

constexpr Address kSpareBase = Address{1} << 46;
/// Along the way the total may fall short by this share, which saves most events.
constexpr std::size_t kReservedPerShortfall = 32;

SegmentInfo segment_for(const BlockInfo& block) {
  return {.address = block.address,
          .size = align_up(block.requested, kGrain),
          .stream = block.stream,
          .pool = {},
          .is_small = block.requested <= kLargestSmall};
}

class Teller {
 public:
  void place(const BlockInfo& block) {
    const SegmentInfo wanted = segment_for(block);
    auto other = segments_.upper_bound(wanted.address);
    if (other != segments_.begin()) --other;
    while (other != segments_.end() && other->first < wanted.address + wanted.size) {
      const SegmentInfo& old = other++->second;
      if (old.address == wanted.address && old.size == wanted.size && old.stream == wanted.stream) {
        idle_.erase(old.address);
        return;
      }
      if (old.address + old.size > wanted.address) remove(old.address);
    }
    add(wanted);
  }

  void vacate(Address address) {
    if (segments_.contains(address)) idle_.insert(address);
  }

  void fit(std::size_t reserved, std::size_t shortfall) {
    while (total_ > reserved && !spares_.empty()) {
      remove(spares_.back());
      spares_.pop_back();
    }
    while (total_ > reserved && !idle_.empty()) remove(*idle_.rbegin());
    if (total_ + shortfall >= reserved) return;
    const Address address =
        spares_.empty() ? kSpareBase : spares_.back() + segments_.at(spares_.back()).size;
    spares_.push_back(address);
    add({.address = address, .size = reserved - total_ - shortfall / 2, .pool = {}});
  }

  /// Gives the segments their blocks.
  SegmentStory finish(const std::vector<BlockInfo>& live) {
    for (const BlockInfo& block : live) segments_.at(block.address).blocks = {block};
    for (auto& [address, segment] : segments_) {
      if (segment.blocks.empty()) segment.blocks = {{address, segment.size, 0, segment.stream, {}}};
      story.segments.push_back(std::move(segment));
    }
    return std::move(story);
  }

  std::size_t position = 0;
  SegmentStory story;

 private:
  void add(const SegmentInfo& segment) {
    segments_.emplace(segment.address, segment);
    total_ += segment.size;
    story.events.push_back({position, true, segment});
  }

  void remove(Address address) {
    const auto entry = segments_.extract(address);
    idle_.erase(address);
    total_ -= entry.mapped().size;
    story.events.push_back({position, false, entry.mapped()});
  }

  std::map<Address, SegmentInfo> segments_;
  std::set<Address> idle_;
  std::vector<Address> spares_;
  std::size_t total_ = 0;
};

}  // namespace

SegmentStory tell_segments(const std::vector<BlockEvent>& events,
                           const std::vector<BlockInfo>& live, std::size_t reserved) {
  std::map<Address, BlockInfo> at_start;
  for (const BlockInfo& block : live) at_start[block.address] = block;
  for (auto event = events.rbegin(); event != events.rend(); ++event) {
    at_start.erase(event->block.address);
    if (!event->is_allocation) at_start[event->block.address] = event->block;
  }
  Teller teller;
  for (const auto& [address, block] : at_start) teller.place(block);
  teller.story.events.clear();

  for (const BlockEvent& event : events) {
    if (event.is_allocation) {
      teller.place(event.block);
      teller.fit(event.reserved, event.reserved / kReservedPerShortfall);
    } else {
      teller.vacate(event.block.address);
    }
    ++teller.position;
  }
  // The history may lack some events, and then only this makes the end agree with what is live.
  for (const BlockEvent& event : events) teller.vacate(event.block.address);
  for (const BlockInfo& block : live) teller.place(block);
  teller.fit(reserved, 0);
  return teller.finish(live);
}

}  // namespace memlane::detail::framework
