// Call sites: finding the caller's, and wording them.
#pragma once

#include <cstdint>
#include <string>

#include <memlane/detail/origin.hpp>

namespace memlane::detail {

/// It never changes and is never destroyed.
struct Site {
  SiteId id = 0;
  SiteId caller = 0;
  SiteId same_line = 0;    ///< This frame with no caller.
  std::uint32_t line = 0;  ///< Zero in C++, where `file` is a binary and an offset.
  std::string file;
  std::string function;

  /// "train.py:12 in step".
  [[nodiscard]] std::string describe() const;
};

/// `id` is not zero. It takes a lock that nests inside any other.
[[nodiscard]] const Site& site_with(SiteId id);

/// The innermost frame of the user's code on this thread, or zero. No lock may be held.
[[nodiscard]] SiteId find_site();
/// The same among the frames of compiled code, even under Python.
[[nodiscard]] SiteId find_native_site();

}  // namespace memlane::detail
