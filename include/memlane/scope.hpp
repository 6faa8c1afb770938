// Tags that say which part of a program holds memory.
#pragma once

#include <string>
#include <string_view>

#include <memlane/export.hpp>

namespace memlane {

namespace detail {
struct ScopeNode;
}  // namespace detail

/// Tags what this thread allocates, from any pool, while the object lives. Scopes nest: "attention"
/// inside "decoder" shows as "decoder/attention". Each distinct nesting is remembered for good, so
/// keep counters out of tags. Destroy it on the thread that made it.
class MEMLANE_API Scope {
 public:
  /// Throws `std::invalid_argument` for an empty tag.
  explicit Scope(std::string_view tag);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  /// This thread's tags, outermost first and joined by '/'. Empty outside any scope.
  [[nodiscard]] static std::string current();

 private:
  const detail::ScopeNode* node_;
  Scope* outer_;
};

}  // namespace memlane
