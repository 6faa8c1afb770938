#include <memlane/batch.hpp>

#include <string>
#include <vector>

#include "memory/dispatch.hpp"
#include "memory/range_copy.hpp"
#include "memory/side_uses.hpp"
#include "transfer/batch.hpp"

namespace memlane {
namespace detail {
namespace {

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
