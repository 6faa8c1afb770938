// The search for the least limit under which a replay completes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

namespace memlane::trace {

/// The least number from `least` to `most` for which `completes` holds, if it holds for every
/// larger one too. The first try is `margin` above `least`, and the margin doubles until one does.
template <typename Completes>
[[nodiscard]] std::optional<std::size_t> find_least(std::size_t least, std::size_t margin,
                                                    std::size_t most, Completes completes) {
  if (least > most) return std::nullopt;
  std::size_t untried = least;
  std::size_t enough = std::min(least + margin, most);
  while (!completes(enough)) {
    if (enough == most) return std::nullopt;
    untried = enough + 1;
    enough = std::min(std::max(enough + (enough - least), untried), most);
  }
  while (untried < enough) {
    const std::size_t middle = untried + (enough - untried - 1) / 2;
    if (completes(middle)) {
      enough = middle;
    } else {
      untried = middle + 1;
    }
  }
  return enough;
}

}  // namespace memlane::trace
