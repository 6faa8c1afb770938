// What, in the whole process, wants to see the pools' calls.
#pragma once

#include <atomic>
#include <cstdint>

namespace memlane::detail {

enum class Watcher : std::uint8_t { recorder = 1, call_sites = 2 };

/// All that the fast paths read of this.
inline constinit std::atomic<std::uint8_t> watchers{0};

[[nodiscard]] inline bool is_watching(Watcher watcher) noexcept {
  return (watchers.load(std::memory_order_relaxed) & static_cast<std::uint8_t>(watcher)) != 0;
}

inline void set_watching(Watcher watcher, bool is_on) noexcept {
  const auto bit = static_cast<std::uint8_t>(watcher);
  is_on ? watchers.fetch_or(bit) : watchers.fetch_and(static_cast<std::uint8_t>(~bit));
}

}  // namespace memlane::detail
