// The transfer targets, each beside what the run measured.
#pragma once

#include <string_view>

#include "transfers/results.hpp"
#include "writers/table.hpp"

namespace memlane::bench::transfers {

struct Target {
  std::string figure;
  std::string goal;
  std::string measured = "-";
  std::string verdict = "not measured";
};

/// Whether the point's group is held to `Point::is_behind`.
[[nodiscard]] inline bool must_keep_up(const Point& point) {
  return point.group == "sweep" || point.group == "two-cores";
}

class TargetJudge {
 public:
  explicit TargetJudge(const Results& results) : results_(results) {}

  [[nodiscard]] std::vector<Target> targets() const {
    constexpr std::size_t kBatchBytes = kBatchCopies * kBatchCopyBytes;
    const auto batch = [&](const std::string& from, double goal) {
      return speedup("10,000 x 4 KiB from " + from, goal,
                     find("batch", from + "->device", kBatchBytes));
    };
    const auto fill = [&](const std::string& name) {
      return speedup(name + ", 1 GiB", 0.95, find("fill", name, kGiB));
    };
    return {share_of_pinned("up", "pageable->device", "pinned->device"),
            share_of_pinned("down", "device->pageable", "device->pinned"),
            speedup("pageable up, 16 MiB", 2, find("sweep", "pageable->device", 16 * kMiB)),
            speedup("pageable down, 16 MiB", 1.5, find("sweep", "device->pageable", 16 * kMiB)),
            keeps_up("every size and kind", "sweep"),
            keeps_up("the same on two cores", "two-cores"),
            batch("pinned", 10),
            batch("device", 10),
            batch("pageable", 3),
            fill("16-byte fill"),
            fill("8-byte fill"),
            fill("4-byte fill"),
            speedup("getting 1 GiB pinned", 4, find("pinned", "get pinned", kGiB)),
            speedup("a cached 4 GiB file", 3, find("file", "file->device", kLargestSize)),
            idle()};
  }

 private:
  static constexpr double kLeastPercentOfPinned = 90;

  /// A point with no routes if there is none.
  [[nodiscard]] Point find(std::string_view group, std::string_view name, std::size_t bytes) const {
    for (const Point& point : results_.points) {
      if (point.group == group && point.name == name && point.bytes == bytes) return point;
    }
    return {};
  }

  [[nodiscard]] std::string verdict(bool met, bool complete = true) const {
    if (!results_.on_gpu) return "applies on a GPU";
    if (!met) return "missed";
    return complete ? "met" : "incomplete";
  }

  [[nodiscard]] Target speedup(const std::string& figure, double goal, const Point& point) const {
    Target target = {figure, fixed(goal, 2) + " x the peer"};
    if (const auto ratio = point.speedup()) {
      target.measured = fixed(ratio, 2) + " x";
      target.verdict =
          verdict(*ratio >= goal, std::ranges::count(point.routes, 0U, &RouteTime::samples) == 0);
    }
    return target;
  }

  [[nodiscard]] Target share_of_pinned(const std::string& way, std::string_view pageable,
                                       std::string_view pinned) const {
    Target target = {"pageable " + way + ", 256 MiB and up",
                     fixed(kLeastPercentOfPinned, 0) + "% of the pinned rate"};
    std::optional<double> least;
    bool complete = true;
    for (const std::size_t bytes : {256 * kMiB, kGiB, kLargestSize}) {
      const auto own = find("sweep", pageable, bytes).memlane_seconds();
      const auto ceiling = find("sweep", pinned, bytes).peer_seconds();
      complete = complete && own && ceiling;
      if (!own || !ceiling) continue;
      const double percent = 100 * *ceiling / *own;
      target.measured = (least ? target.measured + ", " : "") + fixed(percent, 1) + "%";
      least = std::min(least.value_or(percent), percent);
    }
    if (least) target.verdict = verdict(*least >= kLeastPercentOfPinned, complete);
    return target;
  }

  [[nodiscard]] Target keeps_up(const std::string& figure, std::string_view group) const {
    Target target = {figure, "within 5% or 0.3 us"};
    std::size_t count = 0;
    std::size_t behind = 0;
    std::size_t largest = 0;
    for (const Point& point : results_.points) {
      if (point.group != group || !point.speedup()) continue;
      ++count;
      behind += point.is_behind() ? 1 : 0;
      largest = std::max(largest, point.bytes);
    }
    if (count == 0) return target;
    const bool failed = std::ranges::any_of(
        results_.failures, [&](const std::string& failure) { return failure.starts_with(group); });
    target.measured = std::to_string(behind) + " of " + std::to_string(count) + " behind";
    target.verdict = verdict(behind == 0, !failed && largest == kLargestSize);
    return target;
  }

  /// The figure covers the driver's own threads too, so it cannot be held to zero.
  [[nodiscard]] Target idle() const {
    Target target = {"CPU use while idle", "under 1% of a core"};
    if (const auto cores = results_.idle_cores) {
      target.measured = fixed(100 * *cores, 2) + "%";
      target.verdict = verdict(*cores < 0.01);
    }
    return target;
  }

  const Results& results_;
};

}  // namespace memlane::bench::transfers
