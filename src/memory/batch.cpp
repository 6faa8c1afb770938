#include <memlane/batch.hpp>

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "memory/dispatch.hpp"
#include "memory/range_copy.hpp"
#include "transfer/batch.hpp"

namespace memlane {
namespace detail {
namespace {

/// One use for each buffer that one side of a batch touches, over the hull of its ranges.
class SideUses {
 public:
  SideUses(std::vector<Use>& uses, bool writes) : uses_(uses), writes_(writes) {}

  void add(const MemoryView& view) {
    Storage* storage = RangeAccess::storage(view);
    if (storage != last_storage_) {
      const auto [entry, is_new] = indices_.try_emplace(storage, uses_.size());
      if (is_new) uses_.push_back(storage->use(view.data(), view.size_bytes(), writes_));
      last_storage_ = storage;
      last_index_ = entry->second;
    }
    Reach& hull = uses_[last_index_].reach;
    const auto begin = reinterpret_cast<Address>(view.data());
    const Address end = std::max(hull.begin + hull.bytes, begin + view.size_bytes());
    hull.begin = std::min(hull.begin, begin);
    hull.bytes = end - hull.begin;
  }

 private:
  std::vector<Use>& uses_;
  bool writes_;
  std::unordered_map<const Storage*, std::size_t> indices_;
  const Storage* last_storage_ = nullptr;
  std::size_t last_index_ = 0;
};

Batch plan_batch(std::span<const Copy> copies) {
  Batch batch(copies.size());
  Locator locator;
  for (const Copy& copy : copies) {
    if (copy.to.empty()) continue;
    Endpoint to = place_of(copy.to);
    Endpoint from = place_of(copy.from);
    locator.refine(to, from, copy.to.size_bytes());
    locator.refine(from, to, copy.to.size_bytes());
    batch.add(to, from, copy.to.size_bytes());
  }
  return batch;
}

Task copy_all(Call call, std::span<const Copy> copies, const TransferOptions& options) {
  std::vector<Use> uses;
  SideUses destinations(uses, true);
  SideUses sources(uses, false);
  for (const Copy& copy : copies) {
    if (copy.to.size_bytes() != copy.from.size_bytes()) {
      require_same_size(std::string(call.name) + ": copy " + std::to_string(&copy - copies.data()),
                        copy.to, copy.from);
    }
    if (copy.to.empty()) continue;
    destinations.add(copy.to);
    sources.add(copy.from);
  }
  if (uses.empty()) return {};
  return dispatch(
      call.blocks, {call.name, uses, options}, [&] { return plan_batch(copies); },
      [&] { return std::to_string(copies.size()) + (copies.size() == 1 ? " copy" : " copies"); });
}

}  // namespace
}  // namespace detail

void copy_batch(std::span<const Copy> copies, const TransferOptions& options) {
  detail::copy_all(detail::blocking("copy_batch"), copies, options);
}

Task copy_batch_async(std::span<const Copy> copies, const TransferOptions& options) {
  return detail::copy_all(detail::async("copy_batch_async"), copies, options);
}

}  // namespace memlane
