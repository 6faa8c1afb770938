// Who holds a pool's memory, in words.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "device/memory_source.hpp"
#include "origin/origin.hpp"

namespace memlane::detail {

/// Sees a live block under the lock that guards it.
using BlockVisitor = std::function<void(Address address, std::size_t bytes, const Origin& origin)>;

/// "1.50 GiB in 3 blocks".
[[nodiscard]] std::string describe_blocks(std::size_t bytes, std::size_t blocks);
/// "'weights' in scope 'load' from train.py:12 in main", or the parts that it has.
[[nodiscard]] std::string describe_origin(const Origin& origin);

/// Sums blocks by their origin.
class UsageByOrigin {
 public:
  void add(std::size_t bytes, const Origin& origin);
  /// Given the pool's totals, makes one holder of the small blocks, which were not added.
  void add_rest(std::size_t bytes, std::size_t blocks);

  /// A phrase each for the largest, such as "1.50 GiB in 3 blocks of 'weights'".
  [[nodiscard]] std::vector<std::string> describe(std::size_t most) const;
  [[nodiscard]] std::size_t size() const noexcept { return sums_.size(); }

 private:
  struct Sum {
    std::size_t bytes = 0;
    std::size_t blocks = 0;
    bool is_rest = false;
  };
  using Key = std::tuple<ScopeId, SiteId, std::string>;
  using KeyView = std::tuple<ScopeId, SiteId, std::string_view>;
  /// Lets a key be looked up without a copy of its name.
  struct Before {
    using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard's name
    bool operator()(const KeyView& left, const KeyView& right) const { return left < right; }
  };

  std::map<Key, Sum, Before> sums_;
};

}  // namespace memlane::detail
