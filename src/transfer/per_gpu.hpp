#pragma once

#include <deque>

#include "base/immortal.hpp"
#include "device/gpus.hpp"

namespace memlane::detail {

/// The one `T` of a usable GPU. It is never destroyed, and a forked child never asks for it.
template <typename T>
[[nodiscard]] T& state_of(const Backend& gpu) {
  static constinit Immortal<std::deque<T>> states;
  auto& all =
      states.get([] { return new std::deque<T>(static_cast<std::size_t>(count_gpus().count)); });
  return all[static_cast<std::size_t>(gpu.index())];
}

}  // namespace memlane::detail
