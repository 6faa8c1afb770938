#include "replay/report/targets.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "writers/table.hpp"

namespace memlane::bench {
namespace {

constexpr double kMostTimeOverPeer = 0.5;
constexpr double kMostMeanReserved = 1.06;
constexpr double kMostReserved = 1.14;
constexpr double kLeastThreadedGain = 10;

struct BestPeer {
  std::string name;
  double value = 0;
  bool all_ran = true;
};

template <class Read, class Better>
std::optional<BestPeer> best_peer(const Results& results, const Read& read, const Better& better) {
  std::optional<BestPeer> best;
  bool all_ran = true;
  for (const AllocatorKind& kind : allocator_kinds()) {
    if (kind.name == kMemlane || !kind.runs_on(results.device)) continue;
    const AllocatorResults* peer = results.find(kind.name);
    const std::optional<double> value = peer != nullptr ? read(*peer) : std::nullopt;
    if (!value) {
      all_ran = false;
    } else if (!best || better(*value, best->value)) {
      best = {std::string(kind.name), *value};
    }
  }
  if (best) best->all_ran = all_ran;
  return best;
}

Verdict against_peers(const Results& results, const BestPeer& peer, bool met) {
  if (results.device.type() == DeviceType::cpu) return Verdict::gpu_only;
  if (!met) return Verdict::missed;
  return peer.all_ran ? Verdict::met : Verdict::incomplete;
}

std::string share(std::size_t count, std::size_t total) {
  return std::to_string(count) + " of " + std::to_string(total);
}

std::optional<Target> judge_speed(const Results& results, const AllocatorResults& own) {
  const auto read = [](const AllocatorResults& any) { return any.geometric_mean(Figure::warm_ns); };
  const std::optional<double> mean = read(own);
  const std::optional<BestPeer> peer = best_peer(results, read, std::less());
  if (!mean || !peer) return std::nullopt;
  bool met = *mean <= kMostTimeOverPeer * peer->value;
  std::string measured = fixed(*mean, 0) + " ns, " + fixed(*mean / peer->value, 2) + " x " +
                         peer->name + "'s " + fixed(peer->value, 0);
  if (const AllocatorResults* driver = results.find(kMallocAsync); driver && read(*driver)) {
    std::size_t ahead = 0;
    for (std::size_t trace = 0; trace < own.traces.size(); ++trace) {
      if (own.figure(Figure::warm_ns, trace) < driver->figure(Figure::warm_ns, trace)) ++ahead;
    }
    met = met && ahead == own.traces.size();
    measured += "; ahead on " + share(ahead, own.traces.size());
  }
  return Target{
      "warm ns per call, page moves included",
      "at most " + fixed(kMostTimeOverPeer, 1) +
          " x the fastest peer's (geometric mean); ahead of cudaMallocAsync on each trace",
      measured, against_peers(results, *peer, met)};
}

std::optional<Target> judge_reserved(const AllocatorResults& own) {
  const std::optional<double> mean = own.geometric_mean(Figure::reserved_over_live);
  if (!mean) return std::nullopt;
  double worst = 0;
  for (std::size_t trace = 0; trace < own.traces.size(); ++trace) {
    worst = std::max(worst, own.figure(Figure::reserved_over_live, trace).value_or(0));
  }
  const bool met = *mean <= kMostMeanReserved && worst <= kMostReserved;
  return Target{"peak reserved / peak live",
                "at most " + fixed(kMostMeanReserved, 2) + " (geometric mean), and " +
                    fixed(kMostReserved, 2) + " on any trace",
                fixed(*mean, 3) + "; the worst trace " + fixed(worst, 3),
                met ? Verdict::met : Verdict::missed};
}

Target judge_limit(const Results& results, const AllocatorResults& own) {
  const auto completes = [&](const Findings& findings) {
    return findings.tight && findings.tight->failure.empty() &&
           (!results.settings.verify || findings.verified_tight);
  };
  const auto count = static_cast<std::size_t>(std::ranges::count_if(own.traces, completes));
  return {"under a limit of 1.03 x peak live + 128 MiB", "every trace completes",
          share(count, own.traces.size()) + (results.settings.verify ? ", verified" : ""),
          count == own.traces.size() ? Verdict::met : Verdict::missed};
}

std::optional<Target> judge_threads(const Results& results, const AllocatorResults& own) {
  const auto read = [](const AllocatorResults& any) -> std::optional<double> {
    if (!any.threads.scaling) return std::nullopt;
    return any.threads.scaling->many_threads;
  };
  const std::optional<double> rate = read(own);
  const std::optional<BestPeer> peer = best_peer(results, read, std::greater());
  if (!rate || !peer) return std::nullopt;
  return Target{std::to_string(kManyThreads) + " threads on their own streams",
                "at least " + fixed(kLeastThreadedGain, 0) + " x the fastest peer's calls a second",
                fixed(*rate, 1) + " million, " + fixed(*rate / peer->value, 1) + " x " +
                    peer->name + "'s " + fixed(peer->value, 2),
                against_peers(results, *peer, *rate >= kLeastThreadedGain * peer->value)};
}

}  // namespace

std::vector<Target> judge_targets(const Results& results) {
  std::vector<Target> targets;
  const AllocatorResults* own = results.find(kMemlane);
  if (own == nullptr) return targets;
  const auto add = [&](std::optional<Target> target) {
    if (target) targets.push_back(std::move(*target));
  };
  add(judge_speed(results, *own));
  add(judge_reserved(*own));
  add(judge_limit(results, *own));
  add(judge_threads(results, *own));
  return targets;
}

std::string describe(Verdict verdict) {
  if (verdict == Verdict::incomplete) return "met, but not every peer ran";
  if (verdict == Verdict::gpu_only) return "a target for GPUs only";
  return verdict == Verdict::met ? "met" : "missed";
}

}  // namespace memlane::bench
