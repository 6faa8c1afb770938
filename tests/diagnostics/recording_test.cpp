// Recordings, read back and held against the pool's own figures.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <memlane/memlane.hpp>

#include "kit/faults.hpp"
#include "kit/rig.hpp"
#include "recording/format.hpp"

namespace memlane::testing {
namespace {

using detail::recording::Decoder;
using detail::recording::Kind;

/// What a file says of the pool that has a limit.
struct Playback {
  explicit Playback(std::string_view input) {
    input.remove_prefix(detail::recording::kHeaderBytes);
    Decoder decoder;
    const auto& record = decoder.record();
    std::map<std::uint64_t, std::string> scopes{{0, ""}};
    std::uint64_t pool = 0;
    while ((status = decoder.next(input)) == Decoder::Status::record) {
      const std::string text(record.text);
      if (record.kind == Kind::scope) scopes[record.id] = scopes.at(record.parent) + text + '/';
      if (record.kind == Kind::pool && record.bytes != 0) pool = record.id;
      is_complete = record.kind == Kind::end;
      if (record.kind < Kind::allocate || record.pool != pool) continue;
      ++counts[record.kind];
      if (record.kind == Kind::allocate || record.kind == Kind::live) {
        const auto block = std::pair(record.bytes, scopes.at(record.scope) + text);
        EXPECT_TRUE(live.emplace(record.address, block).second);
      } else if (record.kind == Kind::free) {
        EXPECT_EQ(live.erase(record.address), 1U);
      } else if (record.kind == Kind::rename) {
        live.at(record.address).second = text;
      } else if (record.kind == Kind::reserved) {
        reserved = record.bytes;
      }
    }
  }

  void expect_to_match(const Pool& pool) const {
    decltype(live) expected;
    for (const Allocation& block : pool.snapshot()) {
      expected[reinterpret_cast<std::uintptr_t>(block.pointer)] = {
          block.size_bytes, block.scope + (block.scope.empty() ? "" : "/") + block.name};
    }
    EXPECT_EQ(live, expected);
    EXPECT_EQ(reserved, pool.stats().reserved_bytes);
  }

  std::map<std::uint64_t, std::pair<std::uint64_t, std::string>> live;
  std::map<Kind, std::size_t> counts;
  std::uint64_t reserved = 0;
  bool is_complete = false;
  Decoder::Status status{};
};

class Recording : public BackendTest {
 protected:
  void TearDown() override {
    stop_recording();
    std::filesystem::remove(path_);
  }

  [[nodiscard]] std::string contents() const {
    std::ostringstream text;
    text << std::ifstream(path_, std::ios::binary).rdbuf();
    return text.str();
  }

  /// Each thread leaves some blocks live.
  static void churn(const Pool& pool, int calls) {
    std::vector<std::jthread> threads;
    for (const unsigned seed : {1U, 2U}) {
      threads.emplace_back([&pool, calls, seed] {
        const Scope outer("worker");
        const Scope inner(std::to_string(seed));
        std::mt19937 random(seed);
        std::vector<void*> blocks(8);
        for (int call = 0; call != calls; ++call) {
          void*& block = blocks[random() % blocks.size()];
          pool.deallocate(block, device().default_stream());
          block = pool.allocate(random() % (call % 64 == 0 ? 2 * kMiB : 4096),
                                device().default_stream());
        }
      });
    }
  }

  const std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("memlane-" + std::to_string(getpid()) + ".trace");
};

TEST_P(Recording, TellsAllThatHappenedAndReadsWhereverItIsCut) {
  const Pool pool(device(), {.limit = 128 * kMiB});
  DeviceMemory older(100, device(), {.name = "older", .pool = pool});
  start_recording(path_);
  EXPECT_THROW(start_recording(path_), std::logic_error);
  churn(pool, 100);
  const DeviceMemory named(3 * kMiB, device(), {.name = "named", .pool = pool});
  older.set_name("renamed");
  pool.record_use(named.data(), Stream(device()));
  EXPECT_THROW(static_cast<void>(pool.allocate(kGiB)), OutOfMemory);
  pool.trim();
  stop_recording();

  const std::string file = contents();
  Playback playback(file);
  playback.expect_to_match(pool);
  EXPECT_TRUE(playback.is_complete);
  EXPECT_EQ(playback.counts[Kind::allocate], 201U);
  for (const Kind kind : {Kind::live, Kind::use, Kind::fail}) EXPECT_EQ(playback.counts[kind], 1U);
  for (std::size_t size = file.size() - 30; size != file.size(); ++size) {
    const Playback cut(std::string_view(file).substr(0, size));
    EXPECT_TRUE(cut.status == Decoder::Status::partial && !cut.is_complete);
  }
}

TEST_P(Recording, TellsOfAGrowthOrAResumeThatFails) {
  const Pool pool(device(), {.limit = 8 * kMiB});
  start_recording(path_);
  GrowableMemory cache(6 * kMiB, device(), {.pool = pool});
  EXPECT_THROW(cache.resize(10 * kMiB), OutOfMemory);
  EXPECT_THROW(GrowableMemory(4 * kMiB, device(), {.pool = pool}), OutOfMemory);
  EXPECT_THROW(GrowableMemory(SIZE_MAX / 2, device(), {.pool = pool}), OutOfMemory);
  pool.pause();
  const DeviceMemory other(6 * kMiB, device(), {.pool = pool});
  EXPECT_THROW(pool.resume(), OutOfMemory);
  stop_recording();
  EXPECT_EQ(Playback(contents()).counts[Kind::fail], 4U);
}

TEST_P(Recording, DumpsItsRingWithTheOlderBlocksWhenMemoryRunsOut) {
  const Pool pool(device(), {.limit = 128 * kMiB});
  start_recording(path_, {.ring_bytes = 1});
  DeviceMemory early(kMiB, device(), {.name = "first", .pool = pool});
  early.set_name("early");
  churn(pool, 5000);
  EXPECT_TRUE(Playback(contents()).counts.empty());
  EXPECT_THROW(static_cast<void>(pool.allocate(kGiB)), OutOfMemory);

  Playback playback(contents());
  playback.expect_to_match(pool);
  EXPECT_EQ(playback.counts[Kind::fail], 1U);
  EXPECT_GT(playback.counts[Kind::live], 1U);
  EXPECT_LT(playback.counts[Kind::allocate], 10000U);
}

TEST_P(Recording, IsWholeOrSaysThatItIsNotWhenTheHostRunsOut) {
  if (on_gpu()) GTEST_SKIP() << "the recorder is the same for every device";
  const Pool pool(device(), {.limit = 128 * kMiB});
  const DeviceMemory older(100, device(), {.name = "a name too long to be in place", .pool = pool});
  std::size_t whole = 0;
  std::size_t rounds = 0;
  const auto round = [&](Trial& trial) {
    const RecordingOptions options{.ring_bytes = ++rounds % 2};
    // The file has an older recording in all rounds but the first.
    if (!trial.attempt([&] { start_recording(path_, options); })) start_recording(path_, options);
    const std::string tag = "a scope that is new in round " + std::to_string(rounds);
    void* block = nullptr;
    set_call_sites(true);
    trial.attempt([&] {
      const Scope scope(tag);
      block = pool.allocate(200);
    });
    set_call_sites(false);
    EXPECT_EQ(Scope::current(), "");
    pool.deallocate(pool.allocate(300));
    bool is_cut_short = false;
    trial.attempt([&] {
      try {
        stop_recording();
      } catch (const std::bad_alloc&) {
        is_cut_short = true;  // Now, or in the allocation above.
      }
    });
    if (!is_cut_short) {
      const Playback playback(contents());
      playback.expect_to_match(pool);
      EXPECT_TRUE(playback.is_complete);
      ++whole;
    }
    pool.deallocate(block);
    EXPECT_EQ(pool.stats().live_blocks, 1U);
  };
  ::testing::internal::CaptureStderr();
  for (const Fault fault : {Fault{Failing::allocation}, Fault{Failing::allocation, true},
                            Fault{Failing::system_call}}) {
    EXPECT_GT(sweep(fault, round, 32), 0U);
  }
  const std::string warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_NE(warnings.find("nothing more is recorded: std::bad_alloc"), std::string::npos);
  EXPECT_GT(whole, 3U);
}

MEMLANE_TEST_ON(Recording, every_backend());

}  // namespace
}  // namespace memlane::testing
