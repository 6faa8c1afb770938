// Where a block comes from: its scope, its call site and its buffer's name.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include <memlane/detail/origin.hpp>

namespace memlane::detail {

/// Zero is none.
using ScopeId = std::uint32_t;

struct StreamContext;

struct Origin {
  ScopeId scope = 0;
  SiteId site = 0;
  /// The buffer's own string, which outlives the block and changes only under the block's lock.
  const std::string* name = nullptr;
  StreamContext* owner = nullptr;  ///< The stream of a framework's block; else null.

  [[nodiscard]] std::string_view name_or_empty() const noexcept {
    return name != nullptr ? *name : std::string_view();
  }
};

/// One nesting of tags. It never changes and is never destroyed, so addresses can be compared.
struct ScopeNode {
  ScopeId id = 0;
  const ScopeNode* parent = nullptr;
  std::string tag;
  Origin origin{id};  ///< With no site and no name.

  /// The tags from the outermost to this one, joined by '/'.
  [[nodiscard]] std::string path() const;
};

/// Holds one thread's scope. Another thread writes it when a generator ends there.
struct ScopeCell {
  std::atomic<const ScopeNode*> scope{nullptr};
  std::atomic<bool> is_carrier_behind{false};
};
/// Of every thread that has had no scope. It is never written.
inline constinit ScopeCell empty_scope_cell;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ScopeCell* scope_cell =
    &empty_scope_cell;

/// The calling thread's innermost scope, or null. It costs two loads.
[[nodiscard]] inline const ScopeNode* current_scope() noexcept {
  return scope_cell->scope.load(std::memory_order_acquire);
}

[[nodiscard]] inline const Origin& current_origin() noexcept {
  static constexpr Origin kNone;
  const ScopeNode* scope = current_scope();
  return scope != nullptr ? scope->origin : kNone;
}

/// `id` is not zero. It takes a lock that nests inside any other.
[[nodiscard]] const ScopeNode& scope_with(ScopeId id);

}  // namespace memlane::detail
