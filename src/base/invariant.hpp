#pragma once

#include <stdexcept>
#include <string>

namespace memlane::detail {

/// For the `validate` of each structure. Unlike `assert`, it is checked in every build.
inline void require_invariant(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(std::string("memlane: it is not true that ") + invariant);
}

}  // namespace memlane::detail
