// Steps of training whose activations pass the limit.
#include <deque>
#include <memory>
#include <optional>
#include <random>

#include <memlane/detail/parking.hpp>
#include <memlane/detail/streaming.hpp>
#include <memlane/detail/validate.hpp>
#include <memlane/memlane.hpp>

#include "integrations/fixture.hpp"
#include "kit/gpu.hpp"

namespace memlane::testing {
namespace {

using detail::framework::Parking;
using detail::framework::Streaming;

struct Activation {
  Activation(FrameworkAllocator& owner, const BlockInfo& made, std::uint8_t byte)
      : allocator(owner), block(made), value(byte) {}
  Activation(const Activation&) = delete;
  Activation& operator=(const Activation&) = delete;
  ~Activation() { EXPECT_TRUE(allocator.deallocate(pointer_of(block))); }

  FrameworkAllocator& allocator;
  BlockInfo block;
  std::uint8_t value;
  bool is_offered = false;
  int moves = 0;
};

class MovableActivation final : public detail::framework::MovableBuffer {
 public:
  explicit MovableActivation(const std::shared_ptr<Activation>& activation)
      : allocator_(activation->allocator), activation_(activation) {}

  [[nodiscard]] bool is_gone() const noexcept override { return activation_.expired(); }
  void move_to(const BlockInfo& block) noexcept override {
    BlockInfo freed = block;
    if (const auto activation = activation_.lock()) {
      std::swap(freed, activation->block);
      ++activation->moves;
    }
    EXPECT_TRUE(allocator_.deallocate(pointer_of(freed)));
  }

 private:
  FrameworkAllocator& allocator_;
  std::weak_ptr<Activation> activation_;
};

class ParkedActivations : public BackendTest {
 protected:
  static constexpr std::size_t kLimit = 97 * kMiB;
  static constexpr std::size_t kBytes = 6 * kMiB - 512;
  static constexpr std::size_t kFitting = 16;

  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    open({.limit = kLimit, .spill = true});
    stream_ = Stream(device());
    other_ = Stream(device());
    checks_.emplace(device());
  }
  void open(const PoolOptions& options) {
    parking_.reset();
    streaming_.reset();
    allocator_.emplace(Pool(device(), options));
    streaming_.emplace(*allocator_, [this] { return std::make_shared<int>(++holds_); });
    parking_.emplace(*allocator_, [this](std::size_t bytes) { gather(bytes); });
  }
  void gather(std::size_t bytes) {
    ++gathers_;
    std::size_t offered = 0;
    for (const auto& each : saved_) {
      if (offered >= bytes || std::exchange(each->is_offered, true)) continue;
      parking_->offer(each.get(), each->block, std::make_unique<MovableActivation>(each));
      offered += each->block.requested;
    }
  }

  void forward(std::size_t layers, std::size_t bytes = kBytes) {
    for (std::size_t layer = 0; layer != layers; ++layer) {
      parking_->note_forward();
      const auto value = static_cast<std::uint8_t>(1 + ++made_ % 250);
      saved_.push_back(std::make_shared<Activation>(
          *allocator_, filled(*allocator_, stream_, value, bytes), value));
    }
  }
  /// Gives the number of activations that had to be read on the host.
  int backward() {
    int misses = 0;
    for (; !saved_.empty(); saved_.pop_back()) {
      parking_->note_backward();
      const Activation& last = *saved_.back();
      parking_->recall(&last);
      misses += is_on_host(last) ? 1 : 0;
      checks_->queue(stream_, pointer_of(last.block), last.value, last.block.requested);
    }
    stream_.synchronize();
    EXPECT_EQ(checks_->failures(), 0U);
    EXPECT_NO_THROW(detail::validate(allocator_->pool()));
    return misses;
  }
  [[nodiscard]] bool is_on_host(const Activation& each) const {
    return streaming_->is_on_host({each.block.address, each.block.address + each.block.size});
  }
  [[nodiscard]] PoolStats stats() const { return allocator_->pool().stats(); }

  Stream stream_;
  Stream other_;
  std::optional<FrameworkAllocator> allocator_;
  std::optional<Streaming> streaming_;
  std::optional<Parking> parking_;
  std::optional<QueuedChecks> checks_;
  std::deque<std::shared_ptr<Activation>> saved_;
  unsigned made_ = 0;
  int gathers_ = 0;
  int holds_ = 0;
};

TEST_P(ParkedActivations, TheOldestGoAndAreBackBeforeTheirUse) {
  forward(kFitting + 3);
  for (std::size_t at = 0; at != saved_.size(); ++at) {
    EXPECT_EQ(saved_[at]->moves, at < 3 ? 1 : 0) << at;
    EXPECT_EQ(is_on_host(*saved_[at]), at < 3) << at;
  }
  EXPECT_EQ(allocator_->stats().all.blocks.current, kFitting + 3);
  EXPECT_EQ(backward(), 0);
  EXPECT_EQ(stats().fetched_bytes, 3 * kBytes);
  EXPECT_LE(stats().peak_reserved_bytes, kLimit);
  EXPECT_EQ(stats().live_blocks, 0U);
  EXPECT_EQ(allocator_->stats().all.blocks.current, 0U);
  allocator_->release_cached();
  EXPECT_EQ(stats().spilled_bytes, 0U);
}

TEST_P(ParkedActivations, ASpikeLeavesNothingForTheNextStepToDo) {
  const Activation weight(*allocator_, filled(*allocator_, stream_, 255, kBytes), 255);
  forward(kFitting + 2);
  backward();
  const PoolStats before = stats();
  gathers_ = 0;
  forward(4);
  backward();
  EXPECT_FALSE(is_on_host(weight));
  EXPECT_EQ(gathers_, 0);
  EXPECT_EQ(stats().fetched_bytes, before.fetched_bytes);
  EXPECT_EQ(stats().spills, before.spills);
}

TEST_P(ParkedActivations, ARepeatedSpikeIsCopiedAheadAndSettles) {
  for (int step = 0; step != 3; ++step) {
    forward(kFitting + 3);
    backward();
  }
  const PoolStats before = stats();
  forward(kFitting - 1);
  EXPECT_EQ(stats().spills, before.spills + 3);
  EXPECT_EQ(saved_.front()->moves, 0);
  forward(4);
  EXPECT_EQ(backward(), 0);
  EXPECT_EQ(stats().driver_calls, before.driver_calls);
  EXPECT_EQ(stats().peak_spilled_bytes, before.peak_spilled_bytes);
}

TEST_P(ParkedActivations, AStreamThatStillReadsOneIsWaitedFor) {
  forward(kFitting);
  other_.wait(stream_.record());
  gpu::queue_stall(other_, gpu::new_flag(device()), std::chrono::milliseconds(100));
  checks_->queue(other_, pointer_of(saved_.front()->block), saved_.front()->value, kBytes);
  forward(2);
  EXPECT_EQ(saved_.front()->moves, 1);
  other_.synchronize();
  backward();
}

TEST_P(ParkedActivations, OneThatHasARecordedStreamKeepsItsBlock) {
  forward(kFitting);
  ASSERT_TRUE(allocator_->record_stream(pointer_of(saved_.front()->block), lasting(other_)));
  forward(2);
  EXPECT_EQ(saved_[0]->moves, 0);
  EXPECT_EQ(saved_[1]->moves, 1);
  backward();
}

TEST_P(ParkedActivations, WithNoRoomToComeBackOneIsReadWhereItIs) {
  forward(kFitting + 1);
  parking_->recall(saved_.front().get());
  EXPECT_TRUE(is_on_host(*saved_.front()));
  EXPECT_EQ(backward(), 1);
}

TEST_P(ParkedActivations, NoneMovesWhileAGraphLives) {
  const Stream captured(device());
  const auto graph = std::make_shared<char>();
  allocator_->hold_for_graph(captured.native(), graph);
  forward(kFitting + 2);
  EXPECT_EQ(gathers_, 0);
  backward();
}

TEST_P(ParkedActivations, PastTheSpillLimitTheRequestFailsAndNothingIsLost) {
  open({.limit = kLimit, .spill = true, .spill_limit = 16 * kMiB});
  EXPECT_THROW(forward(kFitting + 4), OutOfMemory);
  EXPECT_LE(stats().peak_spilled_bytes, 16 * kMiB);
  backward();
}

TEST_P(ParkedActivations, ARequestThatCanNeverFitTakesNoneWithItOrAfterIt) {
  forward(12);
  const Activation large(*allocator_, filled(*allocator_, stream_, 255, 100 * kMiB), 255);
  EXPECT_TRUE(is_on_host(large));
  EXPECT_EQ(gathers_, 0);
  forward(kFitting + 1 - 12);
  EXPECT_EQ(saved_[0]->moves, 1);
  EXPECT_EQ(saved_[1]->moves, 0);
  backward();
}

TEST_P(ParkedActivations, TheCopiesOfADroppedGraphCanBeReleased) {
  forward(kFitting + 3);
  saved_.resize(6);
  parking_->note_backward();
  saved_.clear();
  EXPECT_EQ(stats().live_blocks, 3U);
  parking_->release_dropped();
  allocator_->release_cached();
  EXPECT_EQ(stats().reserved_bytes + stats().spilled_bytes, 0U);
}

TEST_P(ParkedActivations, RandomStepsKeepTheirBytesAndDroppedGraphsLeaveNothing) {
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  for (int step = 0; step != 12; ++step) {
    for (std::size_t left = random() % 28; left-- != 0;) {
      forward(1, 5 * kMiB + random() % (3 * kMiB));
      if (random() % 8 == 0) saved_.erase(saved_.begin() + std::ssize(saved_) / 4);
    }
    if (random() % 3 == 0) saved_.clear();
    backward();
  }
  parking_->note_forward();
  EXPECT_GT(stats().fetched_bytes, 0U);
  EXPECT_EQ(holds_, 0) << "a block was evicted";
  EXPECT_EQ(stats().live_blocks, 0U);
}

MEMLANE_TEST_ON(ParkedActivations, gpu_only());

}  // namespace
}  // namespace memlane::testing
