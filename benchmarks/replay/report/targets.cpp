#include "replay/report/targets.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "replay/measure/limits.hpp"
#include "writers/table.hpp"

namespace memlane::bench {
namespace {

constexpr double kMostWarmTime = 0.25;
constexpr double kMostMeanReserved = 1.04;
constexpr double kMostReserved = 1.14;
constexpr double kMostReservedOverPeer = 0.01;
constexpr double kLeastThreadedGain = 30;
constexpr double kMostInstructionSpread = 1.5;

/// One of an allocator's figures, of which less is better.
using Reading = std::function<std::optional<double>(const AllocatorResults&)>;
using PeerFilter = std::function<bool(const AllocatorKind&)>;

/// memlane's figure beside the best peer's.
struct Contest {
  double own = 0;
  double peer = 0;
  std::string_view peer_name;
  bool all_ran = true;

  [[nodiscard]] double ratio() const { return own / peer; }
  [[nodiscard]] std::string against() const {
    return fixed(ratio(), 2) + " x " + std::string(peer_name) + "'s";
  }
};

Reading mean_of(Figure which) {
  return [=](const AllocatorResults& any) { return any.geometric_mean(which); };
}

Reading on_trace(Figure which, std::size_t trace) {
  return [=](const AllocatorResults& any) { return any.figure(which, trace); };
}

PeerFilter named(std::string_view name) {
  return [=](const AllocatorKind& kind) { return kind.name == name; };
}

std::string share(std::size_t count, std::size_t total) {
  return std::to_string(count) + " of " + std::to_string(total);
}

Verdict verdict_for(bool met) { return met ? Verdict::met : Verdict::missed; }

class Judge {
 public:
  Judge(const Results& results, const AllocatorResults& own, DeviceType device)
      : results_(results), own_(own), device_(device) {}

  std::vector<Target> judge() && {
    if (!results_.traces.empty()) {
      warm_time();
      reserved();
      limit();
      cold_time();
    }
    threads();
    instructions();
    generated();
    return std::move(targets_);
  }

 private:
  void warm_time() {
    const std::string goal = "at most " + fixed(kMostWarmTime, 2) + " x ";
    if (const auto mean = contest(mean_of(Figure::warm_ns))) {
      add({"warm ns per call, page moves included", goal + "the fastest peer's (geometric mean)",
           fixed(mean->own, 0) + " ns, " + mean->against()},
          mean->ratio() <= kMostWarmTime, mean->all_ran);
    }
    std::vector<Reading> one_stream;
    std::vector<Reading> several;
    for (std::size_t at = 0; at < results_.traces.size(); ++at) {
      (results_.traces[at].streams == 1 ? one_stream : several)
          .push_back(on_trace(Figure::warm_ns, at));
    }
    throughout({"warm, on each one-stream trace", "ahead of every peer"}, one_stream, is_ahead);
    throughout(
        {"warm, on each trace of several streams", goal + "cudaMallocAsync's"}, several,
        [](const Contest& each) { return each.ratio() <= kMostWarmTime; }, named(kMallocAsync));
  }

  void reserved() {
    const std::optional<double> mean = own_.geometric_mean(Figure::reserved_over_live);
    if (!mean) return;
    double worst = 0;
    std::vector<Reading> traces;
    for (std::size_t at = 0; at < own_.traces.size(); ++at) {
      traces.push_back(on_trace(Figure::reserved_over_live, at));
      worst = std::max(worst, traces.back()(own_).value_or(0));
    }
    targets_.push_back({"peak reserved / peak live",
                        "at most " + fixed(kMostMeanReserved, 2) + " (geometric mean), and " +
                            fixed(kMostReserved, 2) + " on any trace",
                        fixed(mean, 3) + "; at worst " + fixed(worst, 3),
                        verdict_for(*mean <= kMostMeanReserved && worst <= kMostReserved)});
    throughout(
        {"the same, on each trace",
         "at most " + fixed(kMostReservedOverPeer, 2) + " above the best peer's"},
        traces, [](const Contest& each) { return each.own <= each.peer + kMostReservedOverPeer; },
        [](const AllocatorKind& kind) { return kind.peak != PeakSource::chosen; });
  }

  void limit() {
    const bool verified = results_.settings.verify;
    const auto completes = [&](const Findings& findings) {
      return findings.tight && findings.tight->failure.empty() &&
             (!verified || findings.verified_tight);
    };
    const auto count = static_cast<std::size_t>(std::ranges::count_if(own_.traces, completes));
    targets_.push_back({"under a limit of " + std::string(kTightLimitText), "every trace completes",
                        share(count, own_.traces.size()) + (verified ? ", verified" : ""),
                        verdict_for(count == own_.traces.size())});
  }

  void cold_time() {
    const auto mean = contest(mean_of(Figure::cold_ns), named(kTorchExpandable));
    if (!mean) return;
    add({"cold ns per call", "no slower than PyTorch's expandable segments (geometric mean)",
         fixed(mean->own, 0) + " ns, " + mean->against()},
        mean->ratio() <= 1, mean->all_ran);
  }

  void threads() {
    const auto time = contest([](const AllocatorResults& any) -> std::optional<double> {
      if (!any.threads.scaling) return std::nullopt;
      return 1 / any.threads.scaling->many_threads;
    });
    if (!time) return;
    add({std::to_string(kManyThreads) + " threads on their own streams",
         "at least " + fixed(kLeastThreadedGain, 0) + " x the fastest peer's calls a second",
         fixed(1 / time->own, 1) + " million, " + fixed(1 / time->ratio(), 1) + " x " +
             std::string(time->peer_name) + "'s"},
        1 / time->ratio() >= kLeastThreadedGain, time->all_ran);
  }

  void instructions() {
    if (own_.live_blocks.empty()) return;
    Target target = {"instructions per call, from a thousand to a million live blocks",
                     "within " + fixed(kMostInstructionSpread, 1) + " x", "-", Verdict::unmeasured};
    std::vector<double> counts;
    for (const Findings& findings : own_.live_blocks) {
      const std::optional<LiveBlockCost>& cost = findings.live_blocks;
      if (cost && cost->instructions_per_call) counts.push_back(*cost->instructions_per_call);
    }
    if (counts.size() == kLiveBlockCounts.size()) {
      const auto [least, most] = std::ranges::minmax(counts);
      target.measured =
          fixed(least, 0) + " to " + fixed(most, 0) + ", " + fixed(most / least, 2) + " x";
      target.verdict = verdict_for(most <= kMostInstructionSpread * least);
    }
    targets_.push_back(target);
  }

  void generated() {
    std::vector<Reading> counts;
    counts.reserve(results_.live_block_counts.size());
    for (std::size_t at = 0; at < results_.live_block_counts.size(); ++at) {
      counts.emplace_back([=](const AllocatorResults& any) { return any.live_block_ns(at); });
    }
    throughout({"ns per call, at each number of live blocks", "ahead of every peer"}, counts,
               is_ahead);
    std::vector<Reading> cases;
    cases.reserve(results_.random_cases.size());
    for (std::size_t at = 0; at < results_.random_cases.size(); ++at) {
      cases.emplace_back([=](const AllocatorResults& any) { return any.random_ns(at); });
    }
    throughout({"ns per call, in each case of random sizes", "ahead of every peer"}, cases,
               is_ahead);
  }

  static bool is_ahead(const Contest& each) { return each.own < each.peer; }
  static bool any_peer(const AllocatorKind& /*kind*/) { return true; }

  /// Nothing unless both memlane and a peer have the figure.
  [[nodiscard]] std::optional<Contest> contest(const Reading& read,
                                               const PeerFilter& competes = any_peer) const {
    const std::optional<double> own = read(own_);
    if (!own) return std::nullopt;
    Contest best{*own, HUGE_VAL, ""};
    for (const AllocatorKind& kind : allocator_kinds()) {
      if (kind.name == kMemlane || !kind.runs_on(device_) || !competes(kind)) continue;
      const AllocatorResults* peer = results_.find(kind.name);
      const std::optional<double> value = peer != nullptr ? read(*peer) : std::nullopt;
      best.all_ran = best.all_ran && value;
      if (value && *value < best.peer) best = {*own, *value, kind.name, best.all_ran};
    }
    return best.peer_name.empty() ? std::nullopt : std::optional(best);
  }

  /// A target that must hold for every reading. One that memlane lacks counts against it.
  void throughout(Target target, const std::vector<Reading>& readings,
                  const std::function<bool(const Contest&)>& holds,
                  const PeerFilter& competes = any_peer) {
    std::optional<Contest> worst;
    std::size_t held = 0;
    bool met = true;
    bool all_ran = true;
    for (const Reading& read : readings) {
      const std::optional<Contest> each = contest(read, competes);
      all_ran = all_ran && each && each->all_ran;
      met = met && read(own_) && (!each || holds(*each));
      if (!each) continue;
      held += holds(*each) ? 1 : 0;
      if (!worst || each->ratio() > worst->ratio()) worst = each;
    }
    if (!worst) return;
    target.measured = share(held, readings.size()) + "; at worst " + worst->against();
    add(std::move(target), met, all_ran);
  }

  /// For a target that compares with peers.
  void add(Target target, bool met, bool all_ran) {
    target.verdict = met && !all_ran ? Verdict::incomplete : verdict_for(met);
    if (device_ == DeviceType::cpu) target.verdict = Verdict::gpu_only;
    targets_.push_back(std::move(target));
  }

  const Results& results_;
  const AllocatorResults& own_;
  DeviceType device_;
  std::vector<Target> targets_;
};

}  // namespace

std::vector<Target> judge_targets(const Results& results, DeviceType device) {
  const AllocatorResults* own = results.find(kMemlane);
  return own != nullptr ? Judge(results, *own, device).judge() : std::vector<Target>();
}

std::string describe(Verdict verdict) {
  if (verdict == Verdict::incomplete) return "met, but not every peer ran";
  if (verdict == Verdict::unmeasured) return "not measured";
  if (verdict == Verdict::gpu_only) return "a target for GPUs only";
  return verdict == Verdict::met ? "met" : "missed";
}

}  // namespace memlane::bench
