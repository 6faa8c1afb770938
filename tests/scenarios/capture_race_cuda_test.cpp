// One thread captures graphs again and again, while another only frees or uses other streams.
#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "kit/cuda/raw_driver.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

/// Calls `other` on a thread of its own for as long as this one captures. Returns how many
/// captures were ruined.
int ruined_beside(const Stream& stream, const std::function<void()>& other) {
  constexpr int kCaptures = 3000;
  const detail::cuda::CurrentScope current(context_of(stream.device()));
  const RawDriver& driver = raw_driver();
  std::jthread thread;
  int ruined = 0;
  // On a busy machine, each yield can take milliseconds.
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (int capture = 0; capture != kCaptures && std::chrono::steady_clock::now() < end; ++capture) {
    CUgraph graph = nullptr;
    driver.cuStreamBeginCapture(stream.native(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    if (capture == 0) {
      thread = std::jthread([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) EXPECT_NO_THROW(other());
      });
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    ruined += driver.cuStreamEndCapture(stream.native(), &graph) != CUDA_SUCCESS ? 1 : 0;
    if (graph != nullptr) driver.cuGraphDestroy(graph);
    std::this_thread::yield();
  }
  return ruined;
}

class CaptureRace : public Scenario {};

TEST_P(CaptureRace, AnotherThreadsFreesNeitherCrashNorRuinACapture) {
  const SortedStream stream = new_stream();
  const Pool pool = new_pool(16 * kMiB);
  EXPECT_EQ(ruined_beside(stream, [&] { pool.deallocate(pool.allocate(kSmallBlock), stream); }), 0);
  pool.deallocate(pool.allocate(12 * kMiB));  // Nothing has been held for good.
}

MEMLANE_SCENARIO_IN(CaptureRace, with_every_stream({PoolSort::gpu_pages}));

class BlockingCaptureRace : public BackendTest {};

TEST_P(BlockingCaptureRace, FreesOnTheDefaultStreamRuinNoCapture) {
  const ForeignStream blocking(device(), true);
  const Pool pool(device());
  const Stream other(device());
  const auto use_both = [&] {
    for (const Stream& stream : {device().default_stream(), other}) {
      pool.deallocate(pool.allocate(2 * kMiB, stream), stream);
    }
  };
  EXPECT_EQ(ruined_beside(Stream::borrow(device(), blocking.handle()), use_both), 0);
}

MEMLANE_TEST_ON(BlockingCaptureRace, gpu_only());

}  // namespace
}  // namespace memlane::testing
