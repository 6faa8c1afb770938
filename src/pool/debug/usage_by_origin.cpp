#include "pool/debug/usage_by_origin.hpp"

#include <algorithm>
#include <limits>
#include <string_view>

#include "base/message.hpp"
#include "origin/site.hpp"

namespace memlane::detail {
namespace {

std::string describe_place(const Origin& origin) {
  std::string text;
  if (origin.scope != 0) text += " in scope " + quote(scope_with(origin.scope).path());
  if (origin.site != 0) text += " from " + escape(site_with(origin.site).describe());
  return text;
}

}  // namespace

std::string describe_blocks(std::size_t bytes, std::size_t blocks) {
  return round_bytes(bytes) + " in " + std::to_string(blocks) +
         (blocks == 1 ? " block" : " blocks");
}

std::string describe_origin(const Origin& origin) {
  const std::string place = describe_place(origin);
  if (!origin.name_or_empty().empty()) return quote(*origin.name) + place;
  return place.empty() ? "" : "unnamed memory" + place;
}

void UsageByOrigin::add(std::size_t bytes, const Origin& origin) {
  // One line is one holder, whatever called it.
  const SiteId line = origin.site != 0 ? site_with(origin.site).same_line : 0;
  const KeyView key(origin.scope, line, origin.name_or_empty());
  auto sum = sums_.find(key);
  if (sum == sums_.end()) sum = sums_.emplace(key, Sum{}).first;
  sum->second.bytes += bytes;
  ++sum->second.blocks;
}

void UsageByOrigin::add_rest(std::size_t bytes, std::size_t blocks) {
  Sum rest{bytes, blocks, true};
  for (const auto& [key, sum] : sums_) {
    rest.bytes -= std::min(rest.bytes, sum.bytes);
    rest.blocks -= std::min(rest.blocks, sum.blocks);
  }
  if (rest.blocks != 0) sums_.emplace(Key(std::numeric_limits<ScopeId>::max(), 0, ""), rest);
}

std::vector<std::string> UsageByOrigin::describe(std::size_t most) const {
  std::vector<std::pair<Key, Sum>> largest(std::min(most, sums_.size()));
  std::partial_sort_copy(
      sums_.begin(), sums_.end(), largest.begin(), largest.end(),
      [](const auto& left, const auto& right) { return left.second.bytes > right.second.bytes; });
  std::vector<std::string> phrases;
  for (const auto& [key, sum] : largest) {
    const auto& [scope, site, name] = key;
    std::string origin = name.empty() ? "" : " of " + quote(name);
    origin += sum.is_rest ? " under 1 MiB, too many to tell apart" : describe_place({scope, site});
    phrases.push_back(describe_blocks(sum.bytes, sum.blocks) +
                      (origin.empty() ? " of unnamed memory" : origin));
  }
  return phrases;
}

}  // namespace memlane::detail
