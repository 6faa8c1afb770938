#include "pool/holders.hpp"

#include <algorithm>
#include <string_view>

#include "device/message.hpp"
#include "origin/site.hpp"

namespace memlane::detail {

std::string describe_origin(const Origin& origin) {
  std::string text = origin.name != nullptr && !origin.name->empty() ? quote(*origin.name) : "";
  if (text.empty() && (origin.scope != 0 || origin.site != 0)) text = "unnamed memory";
  if (origin.scope != 0) text += " in scope " + quote(scope_with(origin.scope).path());
  if (origin.site != 0) text += " from " + escape(site_with(origin.site).describe());
  return text;
}

void Holders::add(std::size_t bytes, const Origin& origin) {
  // One line is one holder, whatever called it.
  const SiteId line = origin.site != 0 ? site_with(origin.site).same_line : 0;
  const KeyView key(origin.scope, line, origin.name != nullptr ? *origin.name : std::string_view());
  auto sum = sums_.find(key);
  if (sum == sums_.end()) sum = sums_.emplace(key, Sum{}).first;
  sum->second.bytes += bytes;
  ++sum->second.blocks;
}

std::vector<std::string> Holders::describe(std::size_t most) const {
  std::vector<std::pair<Key, Sum>> largest(std::min(most, sums_.size()));
  std::partial_sort_copy(
      sums_.begin(), sums_.end(), largest.begin(), largest.end(),
      [](const auto& left, const auto& right) { return left.second.bytes > right.second.bytes; });
  std::vector<std::string> phrases;
  for (const auto& [key, sum] : largest) {
    const auto& [scope, site, name] = key;
    const std::string origin = describe_origin({scope, site, &name});
    phrases.push_back(round_bytes(sum.bytes) + " in " + std::to_string(sum.blocks) +
                      (sum.blocks == 1 ? " block of " : " blocks of ") +
                      (origin.empty() ? "unnamed memory" : origin));
  }
  return phrases;
}

}  // namespace memlane::detail
