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

void Heap::for_each_unused_run(const BlockTest& counts,
                               const std::function<void(const Block&, const Block&)>& visit) const {
  const auto is_unused = [](const Block* block) {
    return block != nullptr && ends_with_device(*block);
  };
  blocks_.for_each_anchor(0, [&](const Block& first) {
    if (!is_unused(&first) || is_unused(first.before)) return;
    const Block* last = &first;
    bool any_counts = counts(first);
    while (is_unused(last->after)) {
      last = last->after;
      any_counts = any_counts || counts(*last);
    }
    if (any_counts) visit(first, *last);
  });
}

std::size_t Heap::unused_bytes(const BlockTest& counts) const {
  std::size_t bytes = 0;
  for_each_unused_run(counts, [&](const Block& first, const Block& last) {
    if (page_bytes_ != 0) {
      bytes += whole_pages_in(*first.region, first.address, last.end());
    } else if (first.before == nullptr && last.after == nullptr) {
      bytes += last.end() - first.address;
    }
  });
  return bytes;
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
