#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "pool/pages/heap_group.hpp"
#include "pool/streams/stream_context.hpp"

namespace memlane::detail {

/// The heaps whose pages move: a group for each framework, and one for all other users. What a
/// framework has freed stays its own until it empties its cache, so it would keep any page that it
/// shared from going back. Idle pages pass between groups by being released, and holes only as a
/// last resort. Every call needs the pool's lock.
class MainHeaps {
 public:
  MainHeaps(MemoryAccount& account, Backing backing) noexcept
      : account_(account), backing_(backing), common_(account, backing, true) {}

  [[nodiscard]] HeapGroup& add_framework() {
    return *frameworks_.emplace_back(std::make_unique<HeapGroup>(account_, backing_, true));
  }
  /// The group that serves a stream, or with null the users that are no framework. It needs no
  /// lock.
  [[nodiscard]] HeapGroup& of(const StreamContext* context) noexcept {
    HeapGroup* own = context != nullptr ? context->frameworks_heaps : nullptr;
    return own != nullptr ? *own : common_;
  }

  /// `framework` may be null.
  [[nodiscard]] HeapGroup& serving(const Framework* framework) noexcept {
    return framework != nullptr ? framework->heaps : common_;
  }

  /// Groups are never removed, so one keeps its number.
  [[nodiscard]] std::size_t count() const noexcept { return 1 + frameworks_.size(); }
  [[nodiscard]] HeapGroup& operator[](std::size_t number) noexcept {
    return number == 0 ? common_ : *frameworks_[number - 1];
  }
  template <typename Visit>
  void for_each_group(Visit visit) {
    visit(common_);
    for (const auto& group : frameworks_) visit(*group);
  }
  template <typename Visit>
  void for_each_heap(Visit visit) const {
    common_.for_each_heap(visit);
    for (const auto& group : frameworks_) group->for_each_heap(visit);
  }

  [[nodiscard]] std::size_t reserved() const noexcept {
    std::size_t bytes = 0;
    for_each_heap([&](const Heap& heap) { bytes += heap.reserved(); });
    return bytes;
  }

 private:
  MemoryAccount& account_;
  const Backing backing_;
  HeapGroup common_;
  std::vector<std::unique_ptr<HeapGroup>> frameworks_;
};

}  // namespace memlane::detail
