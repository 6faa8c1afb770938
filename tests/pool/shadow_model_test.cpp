// Random operations on several streams, against a model of what is live.
//
// Each block is tagged through its stream and checked there before it is freed, while streams are
// stalled in turn, so reuse before its last user is ordered shows as a wrong byte. The fake driver
// fails the test if an address is unmapped under pending work.
#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include <memlane/error.hpp>

#include <memlane/detail/validate.hpp>

#include "kit/physical.hpp"
#include "pool/modes.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

/// The live blocks of all actors.
class Model {
 public:
  void add(void* pointer, std::size_t bytes) {
    const std::lock_guard guard(mutex_);
    const std::size_t span = std::max(bytes, std::size_t{1});
    std::vector<Piece> pieces = physical_pieces(pointer, span);
    pieces.push_back({kAddresses, reinterpret_cast<std::uintptr_t>(pointer), span});
    for (const Piece& piece : pieces) {
      auto& taken = taken_[piece.owner];
      const auto above = taken.lower_bound(piece.offset);
      EXPECT_TRUE(above == taken.end() || piece.offset + piece.bytes <= above->first) << "overlap";
      EXPECT_TRUE(above == taken.begin() || std::prev(above)->second <= piece.offset) << "overlap";
      taken[piece.offset] = piece.offset + piece.bytes;
    }
    blocks_[pointer] = std::move(pieces);
    live_bytes += bytes;
    peak_bytes = std::max(peak_bytes, live_bytes);
  }

  void remove(void* pointer, std::size_t bytes) {
    const std::lock_guard guard(mutex_);
    std::vector<Piece> pieces = std::move(blocks_.extract(pointer).mapped());
    for (const Piece& piece : pieces) taken_[piece.owner].erase(piece.offset);
    pieces.pop_back();
    EXPECT_EQ(physical_pieces(pointer, std::max(bytes, std::size_t{1})), pieces)
        << "live data moved";
    live_bytes -= bytes;
  }

  std::size_t live_bytes = 0;
  std::size_t peak_bytes = 0;

 private:
  static constexpr std::uint64_t kAddresses = UINT64_MAX;

  std::mutex mutex_;
  std::map<void*, std::vector<Piece>> blocks_;
  std::map<std::uint64_t, std::map<std::size_t, std::size_t>> taken_;
};

struct Workload {
  std::size_t largest = 0;
  bool stalls = false;
  bool trims_while_stalled = false;
};

/// One thread's operations, on streams of every sort that come and go.
class Actor {
 public:
  Actor(const Pool& pool, Model& model, QueuedChecks& checks, Workload workload, unsigned seed)
      : pool_(pool), model_(model), checks_(checks), workload_(workload), random_(seed) {
    for (int sort = 0; sort < 4; ++sort) streams_.push_back(new_stream(sort));
  }

  void step() {
    const std::uint64_t dice = random_() % 100;
    if (dice < 4) {
      stall_.reset();
      if (workload_.stalls) stall_.emplace(*streams_[any_stream()]);
    } else if (dice < 5) {
      if (!workload_.trims_while_stalled) release_stall();
      pool_.trim(random_() % 2 == 0 ? 0 : pool_.stats().reserved_bytes / 2);
    } else if (dice < 6) {
      replace_stream(any_stream());
    } else if (dice < 14 && !live_.empty()) {
      use_elsewhere(live_[random_() % live_.size()]);
    } else if (!live_.empty() && (dice < 54 || live_.size() > 40)) {
      free(random_() % live_.size());
    } else {
      allocate();
    }
  }

  void finish() {
    release_stall();
    while (!live_.empty()) free(0);
    for (const auto& stream : streams_) (*stream)->synchronize();
    for (const Event& end : retired_) end.synchronize();
  }

  void release_stall() { stall_.reset(); }

 private:
  struct Live {
    std::byte* pointer;
    std::size_t bytes;
    std::size_t stream;
    std::uint8_t tag;
  };

  /// Both ends, and a spot in every MiB of addresses, so that blocks which overlap share some.
  template <typename Visit>
  static void for_each_spot(const Live& block, Visit visit) {
    constexpr std::size_t kSpot = 4 * kKiB;
    if (block.bytes == 0) return;
    const std::size_t edge = std::min(block.bytes, kSpot);
    visit(block.pointer, edge);
    if (block.bytes > kSpot) visit(block.pointer + block.bytes - edge, edge);
    for (std::size_t at = kMiB - reinterpret_cast<std::uintptr_t>(block.pointer) % kMiB;
         at < block.bytes; at += kMiB) {
      visit(block.pointer + at, std::min(kSpot, block.bytes - at));
    }
  }

  std::unique_ptr<SortedStream> new_stream(std::uint64_t sort) const {
    return std::make_unique<SortedStream>(pool_.device(), static_cast<StreamSort>(sort % 4));
  }
  std::size_t any_stream() { return random_() % streams_.size(); }

  void check(const Live& block, const Stream& stream) {
    for_each_spot(
        block, [&](void* at, std::size_t bytes) { checks_.queue(stream, at, block.tag, bytes); });
  }

  void allocate() {
    const std::size_t bound = random_() % 2 == 0 ? workload_.largest : kKiB << (random_() % 11);
    Live block{nullptr, random_() % 50 == 0 ? 0 : random_() % bound, any_stream(), ++last_tag_};
    const std::size_t alignment = std::size_t{1} << (random_() % 10 == 0 ? random_() % 23 : 8);
    const Stream& stream = *streams_[block.stream];
    try {
      block.pointer = static_cast<std::byte*>(
          pool_.allocate(block.bytes, random_() % 20 == 0 ? Stream() : stream, alignment));
    } catch (const OutOfMemory&) {
      EXPECT_TRUE(pool_.limit());
      return;
    }
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block.pointer) % alignment, 0U);
    model_.add(block.pointer, block.bytes);
    for_each_spot(block,
                  [&](void* at, std::size_t bytes) { queue_fill(stream, at, block.tag, bytes); });
    live_.push_back(block);
  }

  /// Reads the block on another stream, which then either takes it over or is noted as a user.
  void use_elsewhere(Live& block) {
    const std::size_t other = any_stream();
    (*streams_[other])->wait((*streams_[block.stream])->record());
    check(block, *streams_[other]);
    if (random_() % 2 == 0) {
      block.stream = other;
    } else {
      pool_.record_use(block.pointer, *streams_[other]);
    }
  }

  void free(std::size_t which) {
    const Live block = std::exchange(live_[which], live_.back());
    live_.pop_back();
    check(block, *streams_[block.stream]);
    model_.remove(block.pointer, block.bytes);
    pool_.deallocate(block.pointer, *streams_[block.stream]);
  }

  void replace_stream(std::size_t which) {
    retired_.push_back((*streams_[which])->record());
    streams_[which].reset();
    streams_[which] = new_stream(random_());
    (*streams_[which])->wait(retired_.back());
  }

  const Pool& pool_;
  Model& model_;
  QueuedChecks& checks_;
  Workload workload_;
  std::mt19937_64 random_;
  std::vector<std::unique_ptr<SortedStream>> streams_;
  std::vector<Event> retired_;
  std::vector<Live> live_;
  std::optional<Stall> stall_;
  std::uint8_t last_tag_ = 0;
};

class ShadowModel : public PoolTest {
 protected:
  static void run_alone(std::optional<std::size_t> limit, std::size_t largest, int steps) {
    const Pool pool = new_pool(limit);
    Model model;
    QueuedChecks checks(device());
    const bool stalls = mode() != Mode::pass_through || !release_waits();
    Actor actor(pool, model, checks, {largest, stalls, !release_waits()}, 5);
    // The callback runs before the host would wait.
    pool.set_out_of_memory_callback([&](std::size_t) { return actor.release_stall(), false; });
    for (int step = 0; step < steps && !HasFailure(); ++step) {
      actor.step();
      detail::validate(pool);
      const PoolStats stats = pool.stats();
      ASSERT_EQ(stats.live_bytes, model.live_bytes);
      ASSERT_EQ(stats.peak_live_bytes, model.peak_bytes);
      ASSERT_GE(stats.reserved_bytes, stats.live_bytes);
      ASSERT_LE(stats.peak_reserved_bytes, limit.value_or(SIZE_MAX));
    }
    actor.finish();
    expect_all_well(pool, checks);
  }

  static void expect_all_well(const Pool& pool, const QueuedChecks& checks) {
    EXPECT_EQ(checks.failures(), 0U);
    pool.trim();
    EXPECT_EQ(pool.stats().live_blocks, 0U);
    EXPECT_EQ(pool.stats().live_bytes, 0U);
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  }
};

TEST_P(ShadowModel, HoldsWithMemoryToSpare) { run_alone(std::nullopt, 6 * kMiB, 2000); }

TEST_P(ShadowModel, HoldsUnderATightLimit) { run_alone(32 * kMiB, 6 * kMiB, 2000); }

TEST_P(ShadowModel, HoldsWithLargePages) { run_alone(std::nullopt, 40 * kMiB, 600); }

TEST_P(ShadowModel, HoldsOnManyThreads) {
  const Pool pool = new_pool(96 * kMiB);
  Model model;
  QueuedChecks checks(device());
  {
    constexpr unsigned kThreads = 4;
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (unsigned seed = 0; seed < kThreads; ++seed) {
      threads.emplace_back([&, seed] {
        Actor actor(pool, model, checks, {.largest = 6 * kMiB}, seed);
        for (int step = 0; step < 600; ++step) actor.step();
        actor.finish();
      });
    }
  }
  expect_all_well(pool, checks);
}

/// GPU streams cannot queue work on pageable memory, and on the CPU all kinds are one.
std::vector<PoolTarget> distinct_pools() {
  std::vector<PoolTarget> targets = every_pool();
  std::erase_if(targets, [](const PoolTarget& each) {
    return each.target.type == DeviceType::cpu ? each.target.kind != MemoryKind::device
                                               : each.target.kind == MemoryKind::host;
  });
  return targets;
}

MEMLANE_TEST_ON_POOLS(ShadowModel, distinct_pools());

}  // namespace
}  // namespace memlane::testing
