#include "replay/report/targets.hpp"

#include "replay/measure/limits.hpp"
#include "replay/tests/samples.hpp"
#include "transfers/targets.hpp"

namespace memlane::bench {
namespace {

/// A GPU's run that meets every target. Its first trace has four streams, and the other two one.
class Targets : public testing::Test {
 protected:
  Targets() {
    for (const std::size_t streams : {4, 1, 1}) results_.traces.emplace_back().streams = streams;
    results_.live_block_counts.assign(kLiveBlockCounts.begin(), kLiveBlockCounts.end());
    results_.random_cases.resize(2);
    add(kMemlane, 100, 1000, 31);
    add(kMallocAsync, 1000, 1200, 1);
    add("torch", 1000, 1200, 1);
    add(kTorchExpandable, 1000, 1200, 1);
    add("rmm", 500, 1, 1);
  }

  void add(std::string_view name, double ns, std::size_t reserved, double rate) {
    Findings findings;
    findings.timing =
        Timing{.cold_ns = ns, .warm_ns = ns, .peak_live = 1000, .peak_reserved = reserved};
    findings.tight.emplace();
    findings.scaling = {rate, rate};
    findings.live_blocks = {{1, ns, true}, true, 100};
    findings.random_sizes.fill(RandomCost{{}, {1, ns, true}, {}});
    results_.allocators.push_back({.kind = &find_allocator(name),
                                   .traces = {3, findings},
                                   .live_blocks = {kLiveBlockCounts.size(), findings},
                                   .threads = findings,
                                   .random = findings});
  }

  AllocatorResults& own() { return results_.allocators[0]; }
  Timing& timing(std::size_t trace, std::size_t allocator = 0) {
    return *results_.allocators[allocator].traces[trace].timing;
  }

  /// The figures that have this verdict, a line each.
  std::string with(Verdict verdict, DeviceType device = DeviceType::cuda) const {
    std::string figures;
    for (const Target& target : judge_targets(results_, device)) {
      if (target.verdict == verdict) figures += (figures.empty() ? "" : "\n") + target.figure;
    }
    return figures;
  }

  /// `set` takes a figure that just meets the target and one that just misses it, and it alone.
  void expect_edge(const std::string& figure, double meets, double misses,
                   const std::function<void(double)>& set) {
    set(misses);
    EXPECT_EQ(with(Verdict::missed), figure);
    set(meets);
    EXPECT_EQ(with(Verdict::missed), "") << figure;
  }

  Results results_{.device = Device::cpu()};
};

TEST_F(Targets, AreAllMetAtFirst) {
  EXPECT_EQ(std::ranges::count(with(Verdict::met), '\n') + 1, 11);
}

TEST_F(Targets, JudgeTimes) {
  expect_edge("warm ns per call, page moves included", 124, 126, [&](double ns) {
    for (std::size_t trace = 0; trace < 3; ++trace) timing(trace).warm_ns = ns;
  });
  timing(1).warm_ns = 1;
  expect_edge("warm, on each one-stream trace", 499, 500,
              [&](double ns) { timing(2).warm_ns = ns; });
  timing(0, 4).warm_ns = 200;  // Only cudaMallocAsync counts here.
  expect_edge("warm, on each trace of several streams", 250, 251,
              [&](double ns) { timing(0).warm_ns = ns; });
  expect_edge("cold ns per call", 999, 1001, [&](double ns) {
    for (std::size_t trace = 0; trace < 3; ++trace) timing(trace).cold_ns = ns;
  });
  expect_edge("8 threads on their own streams", 30.1, 29.9,
              [&](double rate) { own().threads.scaling->many_threads = rate; });
}

TEST_F(Targets, JudgeMemory) {
  const auto reserve = [&](std::size_t trace, double bytes) {
    timing(trace).peak_reserved = static_cast<std::size_t>(bytes);
  };
  expect_edge("peak reserved / peak live", 1039, 1041, [&](double bytes) {
    for (std::size_t trace = 0; trace < 3; ++trace) reserve(trace, bytes);
  });
  reserve(1, 900);
  expect_edge("peak reserved / peak live", 1139, 1141, [&](double bytes) { reserve(0, bytes); });
  timing(2, 3).peak_reserved = 1000;
  expect_edge("the same, on each trace", 1009, 1011, [&](double bytes) { reserve(2, bytes); });

  EXPECT_EQ(tight_limit(std::size_t{1000} << 20), std::size_t{1106} << 20);
  own().traces[1].tight->failure.assign("no memory");
  EXPECT_EQ(with(Verdict::missed), "under a limit of 1.01 x peak live + 96 MiB");
}

TEST_F(Targets, JudgeGeneratedCalls) {
  const std::string spread = "instructions per call, from a thousand to a million live blocks";
  LiveBlockCost& cost = *own().live_blocks[2].live_blocks;
  expect_edge(spread, 150, 151, [&](double count) { cost.instructions_per_call = count; });
  expect_edge(spread, 67, 66, [&](double count) { cost.instructions_per_call = count; });
  expect_edge("ns per call, at each number of live blocks", 499, 500,
              [&](double ns) { cost.timed.ns_per_call = ns; });
  expect_edge("ns per call, in each case of random sizes", 499, 500,
              [&](double ns) { own().random.random_sizes[1]->timed.ns_per_call = ns; });
  cost.instructions_per_call.reset();
  EXPECT_EQ(with(Verdict::unmeasured), spread);
  own().random.random_sizes[0].reset();
  EXPECT_EQ(with(Verdict::missed), "ns per call, in each case of random sizes");
}

TEST_F(Targets, AreNotPlainlyMetWithoutEveryPeer) {
  results_.allocators[4].live_blocks[3].live_blocks.reset();
  EXPECT_EQ(with(Verdict::incomplete), "ns per call, at each number of live blocks");
  results_.allocators.pop_back();
  EXPECT_EQ(std::ranges::count(with(Verdict::incomplete), '\n') + 1, 5);
  add("malloc", 1, 1000, 100);
  EXPECT_EQ(with(Verdict::missed, DeviceType::cpu), "");
  EXPECT_CONTAINS(with(Verdict::gpu_only, DeviceType::cpu), "warm ns per call");
}

TEST(TransferTargets, WantNineTenthsOfThePinnedRateAtEverySize) {
  const auto verdict_for = [](const std::vector<double>& shares) {
    transfers::Results results;
    results.on_gpu = true;
    std::size_t bytes = 256 * transfers::kMiB;
    for (const double share : shares) {
      results.points.push_back({"sweep", "pinned->device", bytes, {{"driver", true, share, 1}}});
      results.points.push_back({"sweep", "pageable->device", bytes, {{"memlane", false, 1, 1}}});
      bytes *= 4;
    }
    return transfers::TargetJudge(results).targets().front().verdict;
  };
  EXPECT_EQ(verdict_for({0.91, 0.91, 0.91}), "met");
  EXPECT_EQ(verdict_for({0.99, 0.89, 0.99}), "missed");
  EXPECT_EQ(verdict_for({0.99, 0.99}), "incomplete");
}

}  // namespace
}  // namespace memlane::bench
