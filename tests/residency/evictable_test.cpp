// Buffers that their pool sends to the host, and fetches for each use.
#include <optional>
#include <random>
#include <vector>

#include <memlane/detail/validate.hpp>
#include <memlane/memlane.hpp>

#include "kit/faults.hpp"
#include "kit/graph.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class Evictable : public BackendTest {
 protected:
  static constexpr std::size_t kLimit = 80 * kMiB;
  /// Not whole pages.
  static constexpr std::size_t kBytes = 4 * kMiB - 100 * kKiB;

  void add_buffers(std::size_t count) {
    for (std::size_t added = 0; added != count; ++added) {
      buffers_.emplace_back(kBytes, *pool_);
      values_.push_back(0);
      write(buffers_.size() - 1, stream_, static_cast<std::uint8_t>(buffers_.size()));
    }
  }
  void write(std::size_t at, const Stream& stream, std::uint8_t value) {
    queue_fill(stream, buffers_[at].write(stream).data(), values_[at] = value, kBytes);
  }
  void check(std::size_t at, const Stream& stream) {
    checks_->queue(stream, buffers_[at].read(stream).data(), values_[at], kBytes);
  }
  void check_all() {
    for (std::size_t at = 0; at != buffers_.size(); ++at) check(at, stream_);
    stream_.synchronize();
    EXPECT_EQ(checks_->failures(), 0U);
    EXPECT_NO_THROW(detail::validate(*pool_));
  }
  [[nodiscard]] std::size_t first_evicted(std::size_t from = 0) const {
    while (buffers_.at(from).spilled_bytes() == 0) ++from;
    return from;
  }

  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    pool_.emplace(device(), PoolOptions{.limit = kLimit, .spill = true});
    stream_ = Stream(device());
    checks_.emplace(device());
  }

  std::optional<Pool> pool_;
  Stream stream_;
  std::optional<QueuedChecks> checks_;
  std::vector<EvictableMemory> buffers_;
  std::vector<std::uint8_t> values_;
};
class EvictableOnGpu : public Evictable {};

TEST_P(Evictable, KeepsItsBytesPastTheLimitAndLeavesNothingBehind) {
  add_buffers(26);
  for (int pass = 0; pass != 3; ++pass) check_all();
  const PoolStats stats = pool_->stats();
  EXPECT_LE(stats.peak_reserved_bytes, kLimit);
  EXPECT_EQ(stats.paused_bytes, 0U);
  EXPECT_GT(stats.fetched_bytes, 0U);
  std::size_t on_host = 0;
  for (const Allocation& block : pool_->snapshot()) on_host += block.spilled_bytes;
  EXPECT_GE(on_host, 26 * kBytes - kLimit);
  EXPECT_LE(stats.spilled_bytes, on_host + on_host / 10);

  buffers_.clear();
  EXPECT_EQ(pool_->stats().live_bytes, 0U);
  EXPECT_TRUE(eventually([&] {
    pool_->trim();
    return pool_->stats().spilled_bytes + pool_->stats().reserved_bytes == 0;
  }));
}

TEST_P(Evictable, GetsMoreRoomForCopiesOnlyOnceItsUsesTurnBack) {
  pool_.emplace(device(), PoolOptions{.limit = 2 * kLimit, .spill = true});
  add_buffers(48);
  const auto copies_in_ring = [&] { return pool_->stats().live_bytes / kBytes - buffers_.size(); };
  for (int pass = 0; pass != 3; ++pass) check_all();
  EXPECT_EQ(copies_in_ring(), 2U);
  for (std::size_t at = buffers_.size(); at-- != 0;) check(at, stream_);
  check_all();
  EXPECT_EQ(copies_in_ring(), 5U);
}

TEST_P(Evictable, GivesWayToAnOrdinaryBufferAndComesBackAfterIt) {
  add_buffers(12);
  std::optional<DeviceMemory> spike(std::in_place, 40 * kMiB, device(),
                                    BufferOptions{.stream = stream_, .pool = pool_});
  EXPECT_EQ(pool_->snapshot().at(0).spilled_bytes, 0U);
  EXPECT_GT(pool_->stats().spilled_bytes, 0U);
  check_all();
  spike.reset();
  for (int pass = 0; pass != 40 && pool_->stats().spilled_bytes != 0; ++pass) check_all();
  check_all();
  EXPECT_EQ(pool_->stats().spilled_bytes, 0U);
  EXPECT_EQ(pool_->stats().live_bytes, 12 * kBytes);
}

TEST_P(Evictable, ComingBackWaitsForNoStreamThatTheProgramHasYetToRelease) {
  add_buffers(12);
  static_cast<void>(DeviceMemory(40 * kMiB, device(), {.stream = stream_, .pool = pool_}));
  check_all();
  const Stream gated(Device::cpu());
  Stall stall(gated);
  for (int pass = 0; pass != 12; ++pass) check_all();
  EXPECT_TRUE(stall.is_holding());
  EXPECT_GT(pool_->stats().spilled_bytes, 0U);

  stall.release();
  for (int pass = 0; pass != 80 && pool_->stats().spilled_bytes != 0; ++pass) check_all();
  EXPECT_EQ(pool_->stats().spilled_bytes, 0U);
}

TEST_P(Evictable, AFreedBufferGivesBackItsHostMemoryWithNoTrim) {
  add_buffers(26);
  check_all();
  ASSERT_GT(pool_->stats().spilled_bytes, 0U);
  for (std::size_t at = buffers_.size(); at-- != 0;) {
    if (buffers_[at].spilled_bytes() == 0) continue;
    buffers_.erase(buffers_.begin() + static_cast<std::ptrdiff_t>(at));
    values_.erase(values_.begin() + static_cast<std::ptrdiff_t>(at));
  }
  for (int pass = 0; pass != 40; ++pass) check_all();
  EXPECT_EQ(pool_->stats().spilled_bytes, 0U);
  EXPECT_EQ(pool_->stats().live_bytes, buffers_.size() * kBytes);
}

TEST_P(Evictable, APausePastTheSpillLimitFailsAndNothingIsLost) {
  pool_.emplace(device(), PoolOptions{.limit = kLimit, .spill = true, .spill_limit = 16 * kMiB});
  add_buffers(8);
  EXPECT_TRUE(throws<OutOfMemory>([&] { pool_->pause(); }, {"spilling has room for 16.00 MiB"}));
  EXPECT_FALSE(pool_->is_paused());
  check_all();
}

TEST_P(Evictable, ARepeatedOrderIsFetchedAheadAndOnlyOnce) {
  add_buffers(26);
  for (int pass = 0; pass != 3; ++pass) check_all();
  std::size_t on_host = 0;
  const std::uint64_t before = pool_->stats().fetched_bytes;
  for (std::size_t at = 0; at != buffers_.size(); ++at) {
    on_host += buffers_[at].spilled_bytes();
    check(at, stream_);
  }
  EXPECT_LE(pool_->stats().fetched_bytes - before, on_host + kBytes);

  // Resident buffers' uses are enough to bring the next evicted one.
  const std::size_t evicted = first_evicted();
  for (std::size_t at = 0; at != evicted; ++at) check(at, stream_);
  const Stall stall(stream_);
  const Stream other(device());
  EXPECT_TRUE(holds(other, buffers_[evicted].read(other).data(), values_[evicted], kBytes));
}

TEST_P(Evictable, AHintFetchesBeforeTheUse) {
  add_buffers(26);
  check_all();
  const std::size_t evicted = first_evicted(8);
  const std::uint64_t before = pool_->stats().fetched_bytes;
  buffers_[evicted].prefetch();
  EXPECT_EQ(pool_->stats().fetched_bytes - before, buffers_[evicted].spilled_bytes());
  check_all();
}

TEST_P(Evictable, AHeldBufferStaysAndItsViewsShareTheirBytes) {
  add_buffers(1);
  const MemoryView held = buffers_[0].read(stream_);
  add_buffers(23);
  EXPECT_EQ(buffers_[0].spilled_bytes(), 0U);
  const std::size_t evicted = first_evicted();
  {
    const MemoryView reader = buffers_[evicted].read(stream_);
    write(evicted, stream_, 200);
    EXPECT_TRUE(holds(stream_, reader.data(), 200, kBytes));
  }
  for (int pass = 0; pass != 2; ++pass) check_all();
}

TEST_P(Evictable, RandomUsesOnSeveralStreamsSeeTheLastWrite) {
  add_buffers(26);
  std::mt19937 random(7);
  const std::vector streams{stream_, Stream(device()), Stream(device())};
  std::vector<Event> last_uses(buffers_.size(), stream_.record());
  for (std::size_t step = 0; step != 200; ++step) {
    const std::size_t at = random() % 8 == 0 ? random() % buffers_.size() : step % buffers_.size();
    const Stream& stream = streams[random() % streams.size()];
    stream.wait(last_uses[at]);
    random() % 3 == 0 ? write(at, stream, static_cast<std::uint8_t>(random())) : check(at, stream);
    last_uses[at] = stream.record();
    if (random() % 10 == 0) buffers_[random() % buffers_.size()].prefetch();
  }
  for (const Stream& stream : streams) stream.synchronize();
  check_all();
}

TEST_P(Evictable, PastTheSpillLimitARequestFailsAndNothingIsLost) {
  pool_.emplace(device(), PoolOptions{.limit = kLimit, .spill = true, .spill_limit = 16 * kMiB});
  EXPECT_TRUE(throws<OutOfMemory>([&] { add_buffers(40); }, {"spill limit of 16.00 MiB"}));
  EXPECT_GT(buffers_.size(), kLimit / kBytes);
  check_all();
  EXPECT_LE(pool_->stats().peak_spilled_bytes, 16 * kMiB);
}

TEST_P(Evictable, RefusesAPoolThatDoesNotSpill) {
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return EvictableMemory(1, Pool(device())); },
                                            {"EvictableMemory", "without `spill`"}));
}

TEST_P(Evictable, SurvivesAPause) {
  add_buffers(26);
  check_all();
  pool_->pause();
  pool_->resume();
  check_all();
}

TEST_P(Evictable, WhatIsPausedWithItsContentsCanBeReadAndWritten) {
  const auto make = [&](std::size_t bytes) {
    return DeviceMemory(bytes, device(), {.stream = stream_, .pool = pool_});
  };
  std::optional<Scope> scope(std::in_place, "weights");
  const DeviceMemory weights = make(40 * kMiB);
  DeviceMemory dropped = make(8 * kMiB);
  scope.reset();
  weights.fill(std::byte{1});
  EXPECT_EQ(pool_->pause({.tag = "weights"}), 48 * kMiB);
  EXPECT_EQ(pool_->stats().reserved_bytes, 0U);
  EXPECT_TRUE(holds(stream_, weights.data(), 1, 40 * kMiB));
  weights.fill(std::byte{2});
  dropped.reset();

  DeviceMemory in_the_way = make(60 * kMiB);
  EXPECT_TRUE(throws<OutOfMemory>([&] { pool_->resume("weights"); }));
  EXPECT_TRUE(holds(stream_, weights.data(), 2, 40 * kMiB));
  in_the_way.reset();
  queue_fill(stream_, weights.data(), 3, 40 * kMiB);
  pool_->resume("weights");
  EXPECT_EQ(pool_->stats().paused_bytes, 0U);
  EXPECT_TRUE(holds(stream_, weights.data(), 3, 40 * kMiB));
}

TEST_P(Evictable, IsIntactAfterAnyFailureOfTheHostsMemory) {
  pool_.emplace(device(), PoolOptions{.limit = 12 * kMiB, .spill = true});
  sweep(
      {Failing::allocation},
      [&](Trial& trial) {
        add_buffers(2);
        trial.attempt([&] { pool_->deallocate(pool_->allocate(6 * kMiB)); });
        check_all();
        buffers_.clear();
        values_.clear();
      },
      8);
}

TEST_P(EvictableOnGpu, AndAfterAnyFailureOfTheDriver) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake driver fails on demand";
  pool_.emplace(device(), PoolOptions{.limit = 12 * kMiB, .spill = true});
  sweep({Failing::driver_call}, [&](Trial& trial) {
    add_buffers(2);
    trial.attempt([&] { pool_->deallocate(pool_->allocate(6 * kMiB)); });
    check_all();
    buffers_.clear();
    values_.clear();
  });
}

TEST_P(EvictableOnGpu, AGraphKeepsItsAddress) {
  add_buffers(26);
  check_all();
  const std::size_t evicted = first_evicted();
  Graph graph(stream_);
  write(evicted, stream_, 99);
  ASSERT_TRUE(graph.end());
  for (int pass = 0; pass != 3; ++pass) {
    write(evicted, stream_, 1);
    check_all();
    graph.launch(stream_);
    values_[evicted] = 99;
    check_all();
  }
}

TEST_P(EvictableOnGpu, ACapturedCopyKeepsItsHostPagesWhenThereIsRoom) {
  add_buffers(26);
  const std::size_t evicted = first_evicted();
  const DeviceMemory target(kBytes, device(), {.stream = stream_});
  Graph graph(stream_);
  static_cast<void>(target.copy_from_async(buffers_[evicted].read(stream_), 0, 0, kBytes));
  ASSERT_TRUE(graph.end());
  pool_->set_limit(2 * kLimit);
  for (int pass = 0; pass != 12; ++pass) check_all();
  EXPECT_NE(buffers_[evicted].spilled_bytes(), 0U);
  graph.launch(stream_);
  EXPECT_TRUE(holds(stream_, target.data(), values_[evicted], kBytes));
}

TEST_P(EvictableOnGpu, AGraphCannotCaptureWhatIsPaused) {
  add_buffers(1);
  const DeviceMemory plain(kBytes, device(), {.stream = stream_, .pool = pool_});
  const DeviceMemory target(kBytes, device(), {.stream = stream_});
  pool_->pause();
  Graph graph(stream_);
  EXPECT_TRUE(throws<std::logic_error>([&] { return buffers_[0].read(stream_); }, {"paused"}));
  EXPECT_TRUE(throws<std::logic_error>(
      [&] { return target.copy_from_async(plain, 0, 0, kBytes, {.stream = stream_}); },
      {"paused"}));
  ASSERT_TRUE(graph.end());
  pool_->resume();
  check_all();
}

MEMLANE_TEST_ON(Evictable, every_backend());
MEMLANE_TEST_ON(EvictableOnGpu, gpu_only());

}  // namespace
}  // namespace memlane::testing
