#pragma once

#include <utility>

namespace memlane::detail {

/// Calls a function that does not throw, however the scope is left.
template <typename Action>
class [[nodiscard]] AtScopeEnd {
 public:
  explicit AtScopeEnd(Action action) noexcept : action_(std::move(action)) {}
  ~AtScopeEnd() { action_(); }
  AtScopeEnd(const AtScopeEnd&) = delete;
  AtScopeEnd& operator=(const AtScopeEnd&) = delete;

 private:
  Action action_;
};

}  // namespace memlane::detail
