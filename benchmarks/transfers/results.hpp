// What a run has found.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace memlane::bench::transfers {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

inline constexpr std::size_t kLargestSize = 4 * kGiB;
inline constexpr std::size_t kBatchCopies = 10'000;
inline constexpr std::size_t kBatchCopyBytes = 4 * kKiB;

/// Such as "4 KiB"; a size that is no whole number of units is rounded down.
[[nodiscard]] inline std::string size_text(std::size_t bytes) {
  if (bytes >= kGiB && bytes % kGiB == 0) return std::to_string(bytes / kGiB) + " GiB";
  if (bytes >= kMiB) return std::to_string(bytes / kMiB) + " MiB";
  return bytes >= kKiB ? std::to_string(bytes / kKiB) + " KiB" : std::to_string(bytes) + " B";
}

/// One way to do a case's work.
struct RouteTime {
  std::string name;
  bool is_peer = false;
  double seconds = 0;       ///< The median.
  std::size_t samples = 0;  ///< None if it failed.
  std::string error = {};
};

/// One case at one size.
struct Point {
  std::string group;
  std::string name;
  std::size_t bytes = 0;
  std::vector<RouteTime> routes = {};

  /// The time of the peer's fastest route.
  [[nodiscard]] std::optional<double> peer_seconds() const {
    std::optional<double> best;
    for (const RouteTime& route : routes) {
      if (!route.is_peer || route.samples == 0) continue;
      best = std::min(best.value_or(route.seconds), route.seconds);
    }
    return best;
  }

  /// The time of memlane's slowest route.
  [[nodiscard]] std::optional<double> memlane_seconds() const {
    std::optional<double> worst;
    for (const RouteTime& route : routes) {
      if (route.is_peer) continue;
      if (route.samples == 0) return std::nullopt;
      worst = std::max(worst.value_or(0), route.seconds);
    }
    return worst;
  }

  [[nodiscard]] std::optional<double> speedup() const {
    const auto peer = peer_seconds();
    const auto own = memlane_seconds();
    return peer && own ? std::optional(*peer / *own) : std::nullopt;
  }

  /// Whether memlane is both more than 5% and more than 0.3 us slower than the peer. Less is noise.
  [[nodiscard]] bool is_behind() const {
    const auto peer = peer_seconds();
    const auto own = memlane_seconds();
    return peer && own && *own > *peer * 1.05 && *own > *peer + 0.3e-6;
  }
};

struct Results {
  std::vector<std::pair<std::string, std::string>> machine;
  bool on_gpu = false;
  std::size_t max_size = 0;
  std::size_t region_bytes = 0;
  std::vector<Point> points;
  std::optional<std::size_t> pinned_requested_bytes;
  std::optional<std::size_t> pinned_reserved_bytes;
  /// The process's CPU time over the time that it slept.
  std::optional<double> idle_cores;
  /// Each starts with its group's name.
  std::vector<std::string> failures;
};

}  // namespace memlane::bench::transfers
