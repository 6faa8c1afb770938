#include "pool/pages/heap.hpp"

namespace memlane::detail {

bool ends_with_device(const Block& block) noexcept {
  const auto is_streams = [](const Stamp& stamp) {
    return is_known_over(stamp) || stamp.timeline->backend() != nullptr;
  };
  return block.state == BlockState::held
             ? std::ranges::all_of(*block.uses, is_streams)
             : block.state == BlockState::free && is_streams(block.stamp);
}

bool Heap::follow(Block& from, Address begin, Address end, ReuseCheck& reuse) {
  for (Block* block = &from; block != nullptr && block->address < end; block = block->after) {
    if (block->end() <= begin) continue;
    reuse.follow(*block);
    if (block->state != BlockState::held) continue;
    blocks_.reserve(0, &reuse.timeline());
    blocks_.release(*block, reuse.take_history());
    return false;
  }
  return true;
}

void Heap::collect(const ReuseCheck& reuse, const Timeline* except) {
  collect_if([&](const Stamp& stamp) { return reuse.is_over(stamp); }, except);
}

}  // namespace memlane::detail
