// A framework's blocks, which are evicted under code that does not say when it uses them.
#include <atomic>
#include <optional>
#include <ranges>
#include <set>
#include <thread>
#include <vector>

#include <memlane/detail/round_trips.hpp>
#include <memlane/detail/streaming.hpp>
#include <memlane/detail/validate.hpp>
#include <memlane/memlane.hpp>

#include "device/gpu.hpp"
#include "integrations/fixture.hpp"
#include "kit/graph.hpp"
#include "pool/paused_addresses.hpp"
#include "residency/quiet_threads.hpp"

namespace memlane::testing {
namespace {

using detail::framework::RoundTrips;
using detail::framework::Streaming;

struct ModelWeight {
  BlockInfo block;
  std::uint8_t value;
  std::shared_ptr<bool> life = std::make_shared<bool>();

  [[nodiscard]] detail::AddressRange range() const {
    return {block.address, block.address + block.requested};
  }
};

class ModelWatch final : public detail::BufferWatch {
 public:
  explicit ModelWatch(const ModelWeight& weight) : life_(weight.life) {}
  [[nodiscard]] bool is_gone() const noexcept override { return life_.expired(); }

 private:
  std::weak_ptr<bool> life_;
};

class StreamedModel : public BackendTest {
 protected:
  static constexpr std::size_t kLimit = 128 * kMiB;
  static constexpr std::size_t kBytes = 6 * kMiB - 512;

  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    open({.limit = kLimit, .spill = true});
    stream_ = Stream(device());
    checks_.emplace(device());
  }
  /// The weights are never freed, so their work must be over before the pool goes.
  void TearDown() override {
    if (stream_) stream_.synchronize();
  }
  void open(const PoolOptions& options) {
    streaming_.reset();
    allocator_.emplace(Pool(device(), options));
    streaming_.emplace(*allocator_,
                       [this] { return can_hold_ ? std::make_shared<char>() : nullptr; });
  }
  void load(std::size_t count) {
    for (std::size_t added = 0; added != count; ++added) {
      const auto value = static_cast<std::uint8_t>(weights_.size() + 1);
      weights_.push_back({filled(*allocator_, stream_, value, kBytes), value});
    }
  }
  /// As the PyTorch plug-in does it. True if the read had a copy.
  bool read(ModelWeight& weight) {
    const bool is_on_host = streaming_->is_on_host(weight.range());
    const auto copy =
        streaming_->begin_read({.range = weight.range(),
                                .watch = [&] { return std::make_unique<const ModelWatch>(weight); },
                                .is_watched = is_on_host},
                               stream_.native());
    const void* source = copy ? copy.get() : pointer_of(weight.block);
    EXPECT_EQ((reinterpret_cast<std::uintptr_t>(source) - weight.block.address) % 1024, 0U);
    checks_->queue(stream_, source, weight.value, kBytes);
    return copy != nullptr;
  }
  void run(int passes, std::size_t first = 0) {
    for (int pass = 0; pass != passes; ++pass) {
      for (std::size_t at = first; at != weights_.size(); ++at) read(weights_[at]);
    }
    stream_.synchronize();
    EXPECT_EQ(checks_->failures(), 0U);
    EXPECT_NO_THROW(detail::validate(allocator_->pool()));
  }
  [[nodiscard]] std::size_t evicted_among(std::size_t first, std::size_t end) const {
    std::size_t count = 0;
    for (; first != end; ++first)
      count += streaming_->is_on_host(weights_[first].range()) ? 1U : 0U;
    return count;
  }
  [[nodiscard]] PoolStats stats() const { return allocator_->pool().stats(); }

  bool can_hold_ = true;
  Stream stream_;
  std::optional<FrameworkAllocator> allocator_;
  std::optional<Streaming> streaming_;
  std::optional<QueuedChecks> checks_;
  std::vector<ModelWeight> weights_;
};

TEST_P(StreamedModel, LoadsPastTheLimitAndEveryAddressStaysUsable) {
  load(26);
  for (const ModelWeight& weight : weights_)
    EXPECT_TRUE(holds(stream_, weight.block, weight.value));
  run(3);
  EXPECT_LE(stats().peak_reserved_bytes, kLimit);
  EXPECT_GT(evicted_among(0, 13), 2U);
  EXPECT_GT(evicted_among(13, 26), 2U);
  for (ModelWeight& weight : weights_) {
    EXPECT_EQ(read(weight), streaming_->is_on_host(weight.range()));
  }
  for (const ModelWeight& weight : weights_) {
    const auto covers = [&](detail::AddressRange mapped) {
      return mapped.begin <= weight.range().begin && weight.range().end <= mapped.end;
    };
    EXPECT_TRUE(std::ranges::any_of(allocator_->mapped(), covers));
  }

  for (const ModelWeight& weight : std::exchange(weights_, {})) {
    EXPECT_TRUE(allocator_->deallocate(pointer_of(weight.block)));
  }
  allocator_->release_cached();
  EXPECT_TRUE(streaming_->release_unused_ring());
  allocator_->release_cached();
  EXPECT_EQ(stats().spilled_bytes + stats().reserved_bytes + stats().live_bytes, 0U);
}

TEST_P(StreamedModel, NoBlockIsPartlyOnTheHostAndAnyPartCanBeCopied) {
  for (std::size_t at = 0; at != 40; ++at) {
    const auto value = static_cast<std::uint8_t>(at + 1);
    weights_.push_back({filled(*allocator_, stream_, value, kMiB + at * 200 * kKiB), value});
  }
  stream_.synchronize();
  EXPECT_GT(evicted_among(0, 30), 0U);
  for (const ModelWeight& weight : weights_) {
    const auto [begin, end] = weight.range();
    EXPECT_EQ(streaming_->is_on_host({begin, begin + 1}), streaming_->is_on_host({end - 1, end}));
    std::vector<std::uint8_t> half((end - begin) / 2);
    for (const std::size_t offset : {std::size_t{0}, half.size()}) {
      raw::memcpy(half.data(), static_cast<std::byte*>(pointer_of(weight.block)) + offset,
                  half.size());
      EXPECT_TRUE(half == std::vector(half.size(), weight.value));
    }
  }
}

TEST_P(StreamedModel, AnEscapedBlockStaysAndUnreportedWritesToItShow) {
  const auto escape = [&](const ModelWeight& weight) {
    streaming_->note_escape(weight.range(), std::make_unique<const ModelWatch>(weight));
  };
  load(8);
  std::ranges::for_each(weights_, escape);
  load(18);
  run(3);
  EXPECT_EQ(evicted_among(0, 8), 0U);
  EXPECT_GT(evicted_among(8, 26), 2U);
  std::ranges::for_each(weights_, escape);
  for (std::size_t at = 0; at != 3 * weights_.size(); ++at) {
    ModelWeight& next = weights_[(at + 1) % weights_.size()];
    read(weights_[at % weights_.size()]);
    queue_fill(stream_, pointer_of(next.block), ++next.value, kBytes);
  }
  run(1);
}

TEST_P(StreamedModel, StateThatIsBeingMadeGoesBeforeAnythingOlder) {
  load(2);
  run(2);
  weights_.clear();
  load(12);
  streaming_->expect_state(true);
  load(12);
  streaming_->expect_state(false);
  EXPECT_EQ(evicted_among(0, 12), 0U);
  EXPECT_GT(evicted_among(12, 24), 0U);
}

TEST_P(StreamedModel, AWriteAtHomeShowsEvenAfterTheFetch) {
  load(26);
  run(3);
  for (std::size_t at = 0; at != 2 * weights_.size(); ++at) {
    ModelWeight& next = weights_[(at + 1) % weights_.size()];
    read(weights_[at % weights_.size()]);
    queue_fill(stream_, pointer_of(next.block), ++next.value, kBytes);
    // By an operator, or by a graph.
    streaming_->note_write(at % 2 == 0 ? next.range() : detail::AddressRange{0, UINTPTR_MAX});
  }
  run(1);
}

TEST_P(StreamedModel, BlocksComeBackAfterTheFirstStepThatFits) {
  load(12);
  const auto step = [&](std::size_t activations) {
    run(1);
    EXPECT_TRUE(allocator_->deallocate(pointer_of(filled(*allocator_, stream_, 0, activations))));
    run(1);
    streaming_->end_step();
  };
  step(kMiB);
  for (int steps = 0; steps != 6; ++steps) {
    step(70 * kMiB);
    EXPECT_GT(evicted_among(0, 12), 0U);
  }
  step(kMiB);
  EXPECT_EQ(stats().spilled_bytes, 0U);
  run(1);
}

TEST_P(StreamedModel, ACaptureGetsTheWeightsOwnAddress) {
  load(26);
  run(3);
  Graph graph(stream_);
  for (ModelWeight& weight : weights_) EXPECT_FALSE(read(weight));
  ASSERT_TRUE(graph.end());
  load(4);
  graph.launch(stream_);
  run(1);
}

TEST_P(StreamedModel, ABlockThatIsKeptResidentIsPassedOver) {
  load(8);
  std::set<std::uintptr_t> kept;
  for (const ModelWeight& weight : weights_) kept.insert(weight.block.address);
  streaming_->keep_resident(kept);
  load(22);
  run(2);
  EXPECT_EQ(evicted_among(0, 8), 0U);
  EXPECT_GT(evicted_among(8, 30), 8U);
}

TEST_P(StreamedModel, ATableOfWhichFewRowsAreReadGoesFirstUnlessItIsTied) {
  load(20);
  const auto look_up = [&](std::size_t at, bool is_sparse) {
    streaming_->note_lookup(weights_[at].range(), is_sparse,
                            [&] { return std::make_unique<const ModelWatch>(weights_[at]); });
  };
  for (const std::size_t at : {0U, 1U, 2U}) look_up(at, at != 0);
  run(2, 2);
  look_up(2, true);
  EXPECT_TRUE(allocator_->deallocate(pointer_of(filled(*allocator_, stream_, 0, 12 * kMiB))));
  EXPECT_EQ(evicted_among(1, 2), 1U);
  EXPECT_EQ(evicted_among(0, 20), 1U);
}

TEST_P(StreamedModel, WeightsThatReuseFreedMemoryCanLeaveToo) {
  EXPECT_TRUE(allocator_->deallocate(pointer_of(filled(*allocator_, stream_, 0, 120 * kMiB))));
  load(20);
  const BlockInfo large = filled(*allocator_, stream_, 0, 100 * kMiB);
  EXPECT_GE(evicted_among(0, 20), 15U);
  EXPECT_TRUE(allocator_->deallocate(pointer_of(large)));
  run(1);
}

TEST_P(StreamedModel, NothingComesBackWhileAGraphLives) {
  load(12);
  const DeviceMemory target(kBytes, device(), {.stream = stream_});
  EXPECT_TRUE(allocator_->deallocate(pointer_of(filled(*allocator_, stream_, 0, 70 * kMiB))));
  std::size_t at = 0;
  while (!streaming_->is_on_host(weights_.at(at).range())) ++at;

  // The graph holds what the spike has left, so the room must come from elsewhere.
  allocator_->pool().set_limit(2 * kLimit);
  auto life = std::make_shared<char>();
  allocator_->hold_for_graph(stream_.native(), life);
  Graph graph(stream_);
  detail::Gpu* gpu = detail::Gpu::of(*stream_.backend());
  gpu->copy({target.data(), gpu}, {pointer_of(weights_[at].block), gpu}, kBytes, stream_.native());
  ASSERT_TRUE(graph.end());
  run(16);
  EXPECT_TRUE(streaming_->is_on_host(weights_[at].range()));
  graph.launch(stream_);
  EXPECT_TRUE(holds(stream_, target.data(), weights_[at].value, kBytes));

  graph.destroy();
  life.reset();
  run(16);
  EXPECT_EQ(stats().spilled_bytes, 0U);
}

TEST_P(StreamedModel, AnIdleModelGivesItsRoomToABusyOne) {
  load(28);
  run(2);
  ASSERT_GT(evicted_among(20, 28), 0U);
  for (int round = 0; round != 20 && evicted_among(20, 28) != 0; ++round) run(5, 20);
  EXPECT_EQ(evicted_among(20, 28), 0U);
  run(1);
}

TEST_P(StreamedModel, OfTwoLargeWeightsThatAreNotYetUsedTheFirstGoesFirstAndTheOtherStays) {
  open({.limit = 2 * kLimit, .spill = true});
  const auto is_on_host = [&](const BlockInfo& block) {
    return streaming_->is_on_host({block.address, block.address + block.requested});
  };
  const BlockInfo table = allocator_->allocate(2 * kBytes, stream_.native());
  load(30);
  const BlockInfo head = allocator_->allocate(2 * kBytes, stream_.native());
  while (stats().spilled_bytes == 0) load(1);
  EXPECT_TRUE(is_on_host(table));
  load(30);
  EXPECT_FALSE(is_on_host(head));
}

TEST_P(StreamedModel, ARingThatCannotGrowStaysAsItWas) {
  open({.limit = 2 * kLimit, .spill = true});
  load(50);
  run(3);
  can_hold_ = false;
  for (ModelWeight& weight : std::views::reverse(weights_)) {
    EXPECT_EQ(read(weight), streaming_->is_on_host(weight.range()));
  }
  run(1);
}

TEST_P(StreamedModel, OptimizerStateGoesBeforeActivations) {
  load(2);
  run(2);
  load(16);
  for (std::size_t at = 10; at != 18; ++at) {
    streaming_->note_state(weights_[at].range(),
                           [&] { return std::make_unique<const ModelWatch>(weights_[at]); });
  }
  load(6);
  EXPECT_GT(evicted_among(10, 18), 0U);
  EXPECT_EQ(evicted_among(2, 10) + evicted_among(18, 24), 0U);
}

TEST_P(StreamedModel, NothingMovesUnlessTheOtherThreadsCanBeHeld) {
  can_hold_ = false;
  ::testing::internal::CaptureStderr();
  load(24);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("another thread"), std::string::npos);
  EXPECT_EQ(evicted_among(0, 21), 0U);
  EXPECT_EQ(evicted_among(21, 24), 3U);
  run(3);
}

TEST_P(StreamedModel, ASharedBlockStays) {
  load(1);
  const auto shared = detail::forbid_pausing(pointer_of(weights_[0].block), kBytes);
  load(40);
  EXPECT_EQ(evicted_among(0, 1), 0U);
}

TEST(QuietThreads, ARunningThreadIsNoticedAndASleepingOneIsNot) {
  std::atomic<int> stage{0};
  std::thread other([&] {
    while (stage == 0) {
    }
    stage.wait(1);
  });
  EXPECT_FALSE(detail::wait_for_quiet_threads(std::chrono::milliseconds(20)));
  stage = 1;
  EXPECT_TRUE(detail::wait_for_quiet_threads(std::chrono::seconds(20)));
  stage = 2;
  stage.notify_one();
  other.join();
}

TEST_P(StreamedModel, RoundTripsFollowEarlierWorkAndLaterWorkFindsThemAtHome) {
  load(44);
  for (int freed = 0; freed != 6;) {
    const auto resident = std::ranges::find_if(
        weights_, [&](const ModelWeight& each) { return !streaming_->is_on_host(each.range()); });
    freed += allocator_->deallocate(pointer_of(resident->block)) ? 1 : 0;
    weights_.erase(resident);
  }
  const std::size_t live = stats().live_bytes;
  Stall stall(stream_);
  for (ModelWeight& each : weights_)
    queue_fill(stream_, pointer_of(each.block), ++each.value, kBytes);
  {
    const auto trips = RoundTrips::begin(*allocator_, stream_.native());
    ASSERT_NE(trips, nullptr);
    for (ModelWeight& each : weights_) {
      if (!streaming_->is_on_host(each.range())) continue;
      constexpr std::size_t kHalf = kBytes / 2;
      for (const std::uintptr_t home : {each.block.address, each.block.address + kHalf}) {
        void* copy = trips->fetch({home, home + kHalf});
        EXPECT_EQ((reinterpret_cast<std::uintptr_t>(copy) - home) % RoundTrips::kAlignment, 0U);
        trips->run([&] {
          checks_->queue(stream_, copy, each.value, kHalf);
          queue_fill(stream_, copy, static_cast<std::uint8_t>(each.value + 100), kHalf);
        });
      }
      each.value += 100;
    }
    EXPECT_THROW(static_cast<void>(trips->fetch({0, trips->room() + 1})), std::length_error);
  }
  for (const ModelWeight& each : weights_ | std::views::reverse) {
    checks_->queue(stream_, pointer_of(each.block), each.value, kBytes);
  }
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  stream_.synchronize();
  EXPECT_EQ(checks_->failures(), 0U);
  EXPECT_GT(stats().fetched_bytes, 64 * kMiB);
  EXPECT_EQ(stats().live_bytes, live);
  EXPECT_LE(stats().peak_reserved_bytes, kLimit);
}

TEST_P(StreamedModel, RoundTripsEvictNothingAndJoinNoCapture) {
  {
    Graph graph(stream_);
    EXPECT_EQ(RoundTrips::begin(*allocator_, stream_.native()), nullptr);
    EXPECT_TRUE(graph.end());
  }
  load(20);
  EXPECT_EQ(RoundTrips::begin(*allocator_, stream_.native()), nullptr);
  EXPECT_EQ(stats().spilled_bytes, 0U);
}

MEMLANE_TEST_ON(StreamedModel, gpu_only());

}  // namespace
}  // namespace memlane::testing
