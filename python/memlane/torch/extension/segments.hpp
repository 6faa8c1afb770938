// The pool's memory as PyTorch's snapshots show it: a segment is a run of mapped addresses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <vector>

#include "bridge.hpp"

namespace memlane::torch_plugin {

/// In order, and none overlaps another.
using Ranges = std::vector<framework::AddressRange>;

/// The parts of `ranges` that lie outside `holes`.
inline Ranges without(const Ranges& ranges, const Ranges& holes) {
  Ranges rest;
  auto hole = holes.begin();
  for (auto [begin, end] : ranges) {
    while (hole != holes.end() && hole->end <= begin) ++hole;
    for (auto next = hole; next != holes.end() && next->begin < end; ++next) {
      if (begin < next->begin) rest.push_back({begin, next->begin});
      begin = std::max(begin, next->end);
    }
    if (begin < end) rest.push_back({begin, end});
  }
  return rest;
}

using ContextOf = std::function<std::shared_ptr<c10::GatheredContext>(std::uintptr_t address)>;

/// Others' blocks are shown as active but not allocated. One of the framework's own that lies
/// outside `mapped`, as in strict guard mode, is a segment by itself.
inline void add_segments(std::vector<caching::SegmentInfo>& segments, c10::DeviceIndex gpu,
                         const Ranges& mapped, const Ranges& small,
                         const std::vector<framework::BlockInfo>& blocks,
                         const ContextOf& context_of) {
  const Ranges large = without(mapped, small);
  Ranges pieces;
  const auto begin = &framework::AddressRange::begin;
  std::ranges::merge(large, without(mapped, large), std::back_inserter(pieces), {}, begin, begin);
  const auto open = [&](framework::AddressRange range) -> caching::SegmentInfo& {
    caching::SegmentInfo& segment = segments.emplace_back();
    segment.device = gpu;
    segment.address = range.begin;
    segment.total_size = range.end - range.begin;
    segment.is_large = std::ranges::binary_search(large, range.begin, {}, begin);
    segment.is_expandable = true;
    return segment;
  };
  const auto add = [&](caching::SegmentInfo& segment, const framework::BlockInfo& from) {
    caching::BlockInfo& block = segment.blocks.emplace_back();
    block.size = from.size;
    block.requested_size = from.requested;
    block.active = true;
    block.allocated = from.is_ours;
    if (segment.active_size == 0) segment.stream = from.stream;
    if (from.is_ours) block.context_when_allocated = context_of(from.address);
    segment.requested_size += from.requested;
    segment.active_size += from.size;
    segment.allocated_size += from.is_ours ? from.size : 0;
  };
  auto block = blocks.begin();
  const auto add_strays_below = [&](std::uintptr_t end) {
    for (; block != blocks.end() && block->address < end; ++block) {
      if (block->is_ours) add(open({block->address, block->address + block->size}), *block);
    }
  };
  for (const framework::AddressRange range : pieces) {
    add_strays_below(range.begin);
    caching::SegmentInfo& segment = open(range);
    std::uintptr_t end = range.begin;
    for (; block != blocks.end() && block->address + block->size <= range.end; ++block) {
      if (block->address < end) continue;  // It was freed, and its place taken, during the listing.
      if (block->address != end) segment.blocks.emplace_back().size = block->address - end;
      add(segment, *block);
      end = block->address + block->size;
    }
    if (end != range.end) segment.blocks.emplace_back().size = range.end - end;
  }
  add_strays_below(UINTPTR_MAX);
}

}  // namespace memlane::torch_plugin
