#pragma once

#include <concepts>

namespace memlane::detail {

/// A call that takes and gives nothing, as an argument. It neither owns nor allocates.
class FunctionRef {
 public:
  template <std::invocable Function>
  FunctionRef(const Function& function) noexcept  // NOLINT(google-explicit-constructor)
      : function_(&function),
        call_([](const void* erased) { (*static_cast<const Function*>(erased))(); }) {}

  void operator()() const { call_(function_); }

 private:
  const void* function_;
  void (*call_)(const void*);
};

}  // namespace memlane::detail
