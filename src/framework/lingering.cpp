#include "framework/lingering.hpp"

#include <algorithm>

#include "pool/residency.hpp"

namespace memlane::detail::framework {

void Lingering::add(Block block, NativeStream current) {
  Queue& queue = queues_[current];
  Queue one{{std::move(block), &queue, {}}};
  Entry& entry = one.front();
  entry.place = by_fit_.emplace(
      std::pair(entry.block.is_reusable ? entry.block.own : nullptr, entry.block.size),
      one.begin());
  queue.splice(queue.end(), one);
}

std::optional<Lingering::Block> Lingering::reuse(const Stream& own, std::size_t size) noexcept {
  const auto found = by_fit_.find({&own, size});
  if (found == by_fit_.end()) return std::nullopt;
  const auto address = reinterpret_cast<Address>(found->second->block.pointer);
  if (is_paused({address, address + size})) return std::nullopt;
  Block block = std::move(found->second->block);
  erase(found->second);
  return block;
}

template <typename Leaves>
std::vector<Lingering::Block> Lingering::take_while(Leaves leaves) {
  std::vector<Block> blocks;
  for (auto& [current, queue] : queues_) {
    while (!queue.empty() && leaves(queue.front().block)) {
      blocks.push_back(queue.front().block);
      erase(queue.begin());
    }
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  return blocks;
}

std::vector<Lingering::Block> Lingering::take_finished() {
  return take_while([](const Block& block) {
    return std::all_of(block.fences.begin(), block.fences.end(),
                       [](const Fence& fence) { return fence.event.ready(); });
  });
}

std::vector<Lingering::Block> Lingering::take_all() {
  return take_while([](const Block& /*block*/) { return true; });
}

void Lingering::erase(Queue::iterator entry) noexcept {
  by_fit_.erase(entry->place);
  entry->queue->erase(entry);
}

}  // namespace memlane::detail::framework
