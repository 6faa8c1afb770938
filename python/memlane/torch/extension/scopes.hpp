// Carries memlane's scopes to autograd's threads, which run with the thread-local state of the
// thread that called `backward`.
#pragma once

#include <ATen/ThreadLocalPythonObjects.h>

#include <memory>
#include <string>

#include <memlane/detail/origin.hpp>

namespace memlane::torch_plugin {

/// That state takes Python objects under any key. This one holds none, so it never needs the GIL.
class ScopeInState final : public c10::SafePyObject {
 public:
  explicit ScopeInState(const detail::ScopeNode* scope) noexcept
      : SafePyObject(nullptr, nullptr), scope_(scope) {}

  static void install() noexcept {
    static constexpr detail::ScopeCarrier kCarrier{store, load};
    detail::set_scope_carrier(&kCarrier);
  }

 private:
  using State = at::impl::ThreadLocalPythonObjects;
  static constexpr const char* kKey = "memlane.scope";

  static void store(const detail::ScopeNode* scope) noexcept {
    State::set(kKey, std::make_shared<ScopeInState>(scope));
  }
  static const detail::ScopeNode* load() noexcept {
    const std::string key = kKey;
    return State::contains(key) ? static_cast<ScopeInState&>(*State::get(key)).scope_ : nullptr;
  }

  const detail::ScopeNode* scope_;
};

}  // namespace memlane::torch_plugin
