// How the Python package and the plug-ins tell the library where an allocation comes from. This is
// not public API.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include <memlane/export.hpp>
#include <memlane/scope.hpp>

namespace memlane::detail {

/// Names a frame and its callers for the life of the process. Zero is none.
using SiteId = std::uint32_t;

[[nodiscard]] MEMLANE_API SiteId intern_site(SiteId caller, std::string_view file,
                                             std::string_view function, std::uint32_t line);

/// Gives the calling thread's site, in place of its C++ stack. No lock of memlane's is held.
using SiteFinder = SiteId (*)();
MEMLANE_API void set_site_finder(SiteFinder finder) noexcept;

/// Keeps the current scope in a framework's thread-local state, which the framework passes on to
/// the threads that work for this one.
struct ScopeCarrier {
  void (*store)(const ScopeNode* scope) noexcept;
  const ScopeNode* (*load)() noexcept;
};
/// `carrier` lasts as long as the process.
MEMLANE_API void set_scope_carrier(const ScopeCarrier* carrier) noexcept;

/// While it lives, a thread with no scope of its own takes the one that was carried to it.
class MEMLANE_API CarriedScope {
 public:
  CarriedScope() noexcept;
  ~CarriedScope();
  CarriedScope(const CarriedScope&) = delete;
  CarriedScope& operator=(const CarriedScope&) = delete;

 private:
  bool is_carried_ = false;
};

struct ScopeCell;

/// Sets the scope of the thread that made it, for a language that keeps its own open scopes.
class MEMLANE_API ScopeSlot {
 public:
  ScopeSlot();

  /// Replaces the tags last shown, inside the scope that the thread had without them. Calls come
  /// one at a time, from any thread, even after the slot's own has ended.
  void show(std::span<const std::string_view> tags);

 private:
  std::shared_ptr<ScopeCell> cell_;
  bool is_showing_ = false;
  const ScopeNode* own_ = nullptr;   ///< The thread's scope without the tags.
  const ScopeNode* base_ = nullptr;  ///< That, or else the one that was carried to it.
};

}  // namespace memlane::detail
