// Where a block comes from: its scope, its call site and its buffer's name.
#pragma once

#include <cstdint>
#include <string>

#include <memlane/detail/origin.hpp>

namespace memlane::detail {

/// Zero is none.
using ScopeId = std::uint32_t;

/// One nesting of tags. It never changes and is never destroyed, so addresses can be compared.
struct ScopeNode {
  ScopeId id = 0;
  const ScopeNode* parent = nullptr;
  std::string tag;

  /// The tags from the outermost to this one, joined by '/'.
  [[nodiscard]] std::string path() const;
};

struct Origin {
  ScopeId scope = 0;
  SiteId site = 0;
  /// The buffer's own string, which outlives the block and changes only under the block's lock.
  const std::string* name = nullptr;
};

struct ThreadOrigin {
  Origin origin;  ///< With no site and no name.
  const ScopeNode* scope = nullptr;
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadOrigin thread_origin;

/// The calling thread's innermost scope, or null. It costs one load.
[[nodiscard]] inline const ScopeNode* current_scope() noexcept { return thread_origin.scope; }

/// `id` is not zero. It takes a lock that nests inside any other.
[[nodiscard]] const ScopeNode& scope_with(ScopeId id);

}  // namespace memlane::detail
