#include <memlane/memlane.h>

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <thread>

#include <memlane/pool.hpp>

#include "kit/faults.hpp"
#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

// Programs that are built already depend on these.
static_assert(offsetof(memlane_pool_options, kind) == 16);
static_assert(offsetof(memlane_pool_options, spill) == 36);
static_assert(offsetof(memlane_stats, live_blocks) == 56);
static_assert(offsetof(memlane_stats, driver_calls) == 88);
static_assert(MEMLANE_ERROR_OTHER == 9 && MEMLANE_KIND_SHARED == 4 && MEMLANE_ON == 1);

using Bytes = std::vector<std::uint8_t>;
using ::testing::AssertionResult;

AssertionResult gives(memlane_status status, memlane_status expected, std::string_view words = {}) {
  const std::string_view message = memlane_last_error();
  if (status == expected && message.find(words) != std::string_view::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << memlane_status_text(status) << ": " << message;
}

AssertionResult ok(memlane_status status) { return gives(status, MEMLANE_OK); }

AssertionResult refused(memlane_status status, std::string_view words) {
  return gives(status, MEMLANE_ERROR_INVALID_ARGUMENT, words);
}

Bytes counting(std::size_t count) {
  Bytes bytes(count);
  for (std::size_t at = 0; at != count; ++at) bytes[at] = static_cast<std::uint8_t>(at % 251);
  return bytes;
}

memlane_pool_options no_options() {
  memlane_pool_options options{};
  options.struct_size = sizeof options;
  return options;
}

memlane_stats stats_of(memlane_pool pool) {
  memlane_stats stats{};
  stats.struct_size = sizeof stats;
  EXPECT_TRUE(ok(memlane_pool_stats(pool, &stats)));
  return stats;
}

class CApi : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    ASSERT_TRUE(ok(memlane_device_open(to_string(device()).c_str(), &device_)));
    ASSERT_TRUE(ok(memlane_stream_create(device_, &stream_)));
    memlane_pool_options options = no_options();
    options.kind = static_cast<memlane_kind>(kind());
    ASSERT_TRUE(ok(memlane_pool_create(device_, &options, &pool_)));
  }

  void TearDown() override {
    std::filesystem::remove(file_);
    EXPECT_TRUE(ok(memlane_pool_release(pool_)));
    EXPECT_TRUE(ok(memlane_stream_release(stream_)));
  }

  std::uint8_t* allocate(std::size_t bytes) {
    void* block = nullptr;
    EXPECT_TRUE(ok(memlane_allocate(pool_, bytes, stream_, &block)));
    return static_cast<std::uint8_t*>(block);
  }

  static Stream borrowed(memlane_stream stream) {
    void* native = nullptr;
    EXPECT_TRUE(ok(memlane_stream_native(stream, &native)));
    return Stream::borrow(device(), native);
  }

  memlane_device device_ = nullptr;
  memlane_stream stream_ = nullptr;
  memlane_pool pool_ = nullptr;
  const std::string file_ = ::testing::TempDir() + "memlane-c-" + std::to_string(getpid());
};
MEMLANE_TEST_ON(CApi, every_backend());

class CApiOnEveryKind : public CApi {};
MEMLANE_TEST_ON(CApiOnEveryKind, every_kind());

class CApiOnGpu : public CApi {};
MEMLANE_TEST_ON(CApiOnGpu, gpu_only());

TEST_P(CApi, NamesAndMeasuresItsDevice) {
  std::array<char, 16> name{};
  EXPECT_TRUE(refused(memlane_device_name(device_, name.data(), 3), "capacity is 3"));
  name.fill('x');
  ASSERT_TRUE(ok(memlane_device_name(device_, name.data(), name.size())));
  EXPECT_EQ(name.data(), to_string(device()));

  std::size_t free = 0;
  std::size_t total = 0;
  int gpus = -1;
  ASSERT_TRUE(ok(memlane_device_memory(device_, &free, &total)));
  ASSERT_TRUE(ok(memlane_gpu_count(&gpus)));
  EXPECT_EQ(total, device().mem_info().total);
  EXPECT_EQ(gpus, gpu_count());

  const ScopedVariable choice("MEMLANE_DEVICE", name.data());
  memlane_device best = nullptr;
  ASSERT_TRUE(ok(memlane_device_best(&best)));
  EXPECT_EQ(best, device_);
}

TEST_P(CApiOnEveryKind, CopiesAndFillsBytes) {
  const Bytes sent = counting(3 * kMiB + 5);
  const Bytes value = counting(16);
  std::uint8_t* first = allocate(sent.size());
  std::uint8_t* second = allocate(sent.size());
  for (const std::size_t width : {1, 2, 4, 8, 16}) {
    Bytes expected = sent;
    for (std::size_t at = 0; at != 4096; ++at) expected[3 + at] = value[at % width];
    Bytes back(sent.size());
    ASSERT_TRUE(ok(memlane_copy_async(first, sent.data(), sent.size(), stream_)));
    ASSERT_TRUE(ok(memlane_fill_async(first + 3, 4096, value.data(), width, stream_)));
    ASSERT_TRUE(ok(memlane_copy_async(second, first, sent.size(), stream_)));
    ASSERT_TRUE(ok(memlane_stream_synchronize(stream_)));
    for (std::size_t at = 0; at != 32; ++at) expected[kMiB + 1 + at] = value[at % width];
    ASSERT_TRUE(ok(memlane_fill(second + kMiB + 1, 32, value.data(), width)));
    ASSERT_TRUE(ok(memlane_copy(back.data(), second, back.size())));
    EXPECT_TRUE(back == expected) << width;
  }
}

TEST_P(CApiOnEveryKind, WritesAndReadsFiles) {
  const Bytes sent = counting(kMiB + 7);
  std::uint8_t* block = allocate(sent.size());
  std::ofstream(file_) << "head";
  ASSERT_TRUE(ok(memlane_copy_async(block, sent.data(), sent.size(), stream_)));
  ASSERT_TRUE(ok(memlane_write_file(block, sent.size(), file_.c_str(), 4, stream_)));
  std::ifstream stored(file_, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(stored), {});
  EXPECT_TRUE(text == "head" + std::string(sent.begin(), sent.end()));

  ASSERT_TRUE(ok(memlane_read_file(block, 5, file_.c_str(), 1, nullptr)));
  EXPECT_EQ(read_back(borrowed(stream_), block, 6), (Bytes{'e', 'a', 'd', 0, 1, 5}));
  EXPECT_TRUE(gives(memlane_read_file(block, sent.size(), file_.c_str(), 5, stream_),
                    MEMLANE_ERROR_OUT_OF_RANGE, file_));
  EXPECT_TRUE(gives(memlane_read_file(block, 1, (file_ + ".absent").c_str(), 0, stream_),
                    MEMLANE_ERROR_FILE, "No such file"));
}

TEST_P(CApi, OrdersWorkBetweenStreams) {
  const ForeignStream foreign(device());
  memlane_stream other = nullptr;
  ASSERT_TRUE(ok(memlane_stream_borrow(device_, foreign.handle(), &other)));
  std::uint8_t* source = allocate(kMiB);
  std::uint8_t* copy = allocate(kMiB);
  const std::array<std::uint8_t, 2> values = {1, 2};
  ASSERT_TRUE(ok(memlane_fill(source, kMiB, values.data(), 1)));

  Stall stall(borrowed(stream_));
  ASSERT_TRUE(ok(memlane_fill_async(source, kMiB, &values[1], 1, stream_)));
  ASSERT_TRUE(ok(memlane_stream_wait(other, stream_)));
  ASSERT_TRUE(ok(memlane_copy_async(copy, source, kMiB, other)));
  ASSERT_TRUE(ok(memlane_record_use(pool_, source, other)));
  ASSERT_TRUE(ok(memlane_free(pool_, source, stream_)));
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  EXPECT_TRUE(holds(borrowed(other), copy, 2, kMiB));
  EXPECT_TRUE(ok(memlane_stream_release(other)));

  ASSERT_TRUE(ok(memlane_stream_borrow(device_, nullptr, &other)));
  EXPECT_EQ(borrowed(other), device().default_stream());
  EXPECT_TRUE(ok(memlane_stream_release(other)));
}

TEST_P(CApi, KeepsToALimitAndCounts) {
  ASSERT_TRUE(ok(memlane_pool_set_limit(pool_, 32 * kMiB)));
  void* block = nullptr;
  ASSERT_TRUE(ok(memlane_allocate_aligned(pool_, 1000, kMiB, nullptr, &block)));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % kMiB, 0U);
  void* untouched = block;
  EXPECT_TRUE(gives(memlane_allocate(pool_, kGiB, stream_, &untouched), MEMLANE_ERROR_OUT_OF_MEMORY,
                    "memlane_allocate: "));
  EXPECT_EQ(untouched, block);

  const memlane_stats full = stats_of(pool_);
  EXPECT_EQ(full.limit, 32 * kMiB);
  EXPECT_EQ(full.live_bytes, 1000U);
  EXPECT_EQ(full.live_blocks, 1U);
  EXPECT_EQ(full.failed_allocations, 1U);
  EXPECT_GE(full.reserved_bytes, 1000U);

  ASSERT_TRUE(ok(memlane_free(pool_, block, stream_)));
  EXPECT_TRUE(gives(memlane_free(pool_, block, stream_), MEMLANE_ERROR_INVALID_POINTER));
  EXPECT_TRUE(ok(memlane_free(pool_, nullptr, nullptr)));
  EXPECT_EQ(stats_of(pool_).peak_live_bytes, 1000U);
  ASSERT_TRUE(ok(memlane_stream_synchronize(stream_)));
  ASSERT_TRUE(ok(memlane_pool_trim(pool_, 0)));
  ASSERT_TRUE(ok(memlane_pool_reset_peaks(pool_)));
  ASSERT_TRUE(ok(memlane_pool_set_limit(pool_, MEMLANE_NO_LIMIT)));
  EXPECT_EQ(stats_of(pool_).peak_reserved_bytes, 0U);
  EXPECT_EQ(stats_of(pool_).limit, MEMLANE_NO_LIMIT);
}

TEST_P(CApi, SharesTheDefaultPoolWithCpp) {
  memlane_pool pool = nullptr;
  void* block = nullptr;
  ASSERT_TRUE(ok(memlane_pool_default(device_, MEMLANE_KIND_PINNED, &pool)));
  ASSERT_TRUE(ok(memlane_allocate(pool, 100, nullptr, &block)));
  ASSERT_TRUE(ok(memlane_pool_release(pool)));
  ASSERT_TRUE(device().pool(MemoryKind::pinned).owns(block));
  device().pool(MemoryKind::pinned).deallocate(block);
}

TEST_P(CApi, TakesOptionsBeforeTheEnvironment) {
  const ScopedVariable limit("MEMLANE_LIMIT", "8MiB");
  const ScopedVariable pass_through("MEMLANE_PASS_THROUGH", "1");
  const auto with_one_block = [&](const memlane_pool_options* options) {
    memlane_pool pool = nullptr;
    void* block = nullptr;
    EXPECT_TRUE(ok(memlane_pool_create(device_, options, &pool)));
    EXPECT_TRUE(ok(memlane_allocate(pool, 1024, nullptr, &block)));
    const memlane_stats stats = stats_of(pool);
    EXPECT_TRUE(ok(memlane_pool_release(pool)));
    return std::pair(stats.limit, stats.reserved_bytes == 1024);
  };
  EXPECT_EQ(with_one_block(nullptr), std::pair(8 * kMiB, true));
  memlane_pool_options options = no_options();
  options.limit = MEMLANE_NO_LIMIT;
  options.pass_through = MEMLANE_OFF;
  EXPECT_EQ(with_one_block(&options), std::pair(MEMLANE_NO_LIMIT, false));
}

TEST_P(CApi, TakesTheLongerStructsOfALaterRelease) {
  struct {
    memlane_pool_options known;
    std::uint64_t added;
  } options{no_options(), 1};
  options.known.struct_size = sizeof options;
  options.known.limit = 8 * kMiB;
  memlane_pool pool = nullptr;
  EXPECT_TRUE(refused(memlane_pool_create(device_, &options.known, &pool), "later release"));
  options.added = 0;
  ASSERT_TRUE(ok(memlane_pool_create(device_, &options.known, &pool)));

  struct {
    memlane_stats known;
    std::uint64_t added;
    std::uint64_t beyond;
  } stats{{}, 7, 7};
  stats.known.struct_size = sizeof stats - sizeof stats.beyond;
  ASSERT_TRUE(ok(memlane_pool_stats(pool, &stats.known)));
  EXPECT_EQ(stats.known.struct_size, sizeof stats - sizeof stats.beyond);
  EXPECT_EQ(stats.known.limit, 8 * kMiB);
  EXPECT_EQ(stats.added, 0U);
  EXPECT_EQ(stats.beyond, 7U);
  EXPECT_TRUE(ok(memlane_pool_release(pool)));

  for (const std::size_t unset : {std::size_t{0}, sizeof(void*), kGiB}) {
    options.known.struct_size = stats.known.struct_size = unset;
    EXPECT_TRUE(refused(memlane_pool_create(device_, &options.known, &pool), "struct_size"));
    EXPECT_TRUE(refused(memlane_pool_stats(pool_, &stats.known), "struct_size"));
  }
}

TEST_P(CApi, RefusesNullArguments) {
  void* block = allocate(16);
  std::size_t size = 0;
  memlane_device device = nullptr;
  memlane_stream stream = nullptr;
  memlane_pool pool = nullptr;
  const char* path = file_.c_str();
#define EXPECT_NULL_REFUSED(call) EXPECT_TRUE(refused(call, "is null"))
  EXPECT_NULL_REFUSED(memlane_device_best(nullptr));
  EXPECT_NULL_REFUSED(memlane_device_open(nullptr, &device));
  EXPECT_NULL_REFUSED(memlane_device_open("cpu", nullptr));
  EXPECT_NULL_REFUSED(memlane_gpu_count(nullptr));
  EXPECT_NULL_REFUSED(memlane_device_name(device_, nullptr, 16));
  EXPECT_NULL_REFUSED(memlane_device_memory(nullptr, &size, &size));
  EXPECT_NULL_REFUSED(memlane_device_memory(device_, &size, nullptr));
  EXPECT_NULL_REFUSED(memlane_stream_create(nullptr, &stream));
  EXPECT_NULL_REFUSED(memlane_stream_create(device_, nullptr));
  EXPECT_NULL_REFUSED(memlane_stream_borrow(device_, nullptr, nullptr));
  EXPECT_NULL_REFUSED(memlane_stream_native(stream_, nullptr));
  EXPECT_NULL_REFUSED(memlane_stream_synchronize(nullptr));
  EXPECT_NULL_REFUSED(memlane_stream_wait(stream_, nullptr));
  EXPECT_NULL_REFUSED(memlane_pool_create(nullptr, nullptr, &pool));
  EXPECT_NULL_REFUSED(memlane_pool_create(device_, nullptr, nullptr));
  EXPECT_NULL_REFUSED(memlane_pool_default(device_, MEMLANE_KIND_DEVICE, nullptr));
  EXPECT_NULL_REFUSED(memlane_pool_set_limit(nullptr, 0));
  EXPECT_NULL_REFUSED(memlane_pool_trim(nullptr, 0));
  EXPECT_NULL_REFUSED(memlane_pool_stats(pool_, nullptr));
  EXPECT_NULL_REFUSED(memlane_pool_reset_peaks(nullptr));
  EXPECT_NULL_REFUSED(memlane_allocate(nullptr, 1, nullptr, &block));
  EXPECT_NULL_REFUSED(memlane_allocate(pool_, 1, nullptr, nullptr));
  EXPECT_NULL_REFUSED(memlane_free(nullptr, block, nullptr));
  EXPECT_NULL_REFUSED(memlane_record_use(pool_, block, nullptr));
  EXPECT_NULL_REFUSED(memlane_copy(nullptr, block, 1));
  EXPECT_NULL_REFUSED(memlane_copy_async(block, nullptr, 1, stream_));
  EXPECT_NULL_REFUSED(memlane_fill(nullptr, 1, "", 1));
  EXPECT_NULL_REFUSED(memlane_fill_async(block, 1, nullptr, 1, stream_));
  EXPECT_NULL_REFUSED(memlane_read_file(block, 1, nullptr, 0, nullptr));
  EXPECT_NULL_REFUSED(memlane_write_file(nullptr, 1, path, 0, nullptr));
#undef EXPECT_NULL_REFUSED
  EXPECT_EQ(stats_of(pool_).allocations, 1U);
  EXPECT_FALSE(std::filesystem::exists(file_));
}

TEST_P(CApi, RefusesWrongValues) {
  void* block = allocate(16);
  memlane_device device = nullptr;
  memlane_pool pool = nullptr;
  memlane_pool_options options = no_options();
  options.guard = 5;
  EXPECT_TRUE(refused(memlane_pool_create(device_, &options, &pool), "guard is 5"));
  EXPECT_TRUE(refused(memlane_pool_default(device_, -1, &pool), "-1 is not a kind"));
  EXPECT_TRUE(refused(memlane_device_open("tpu", &device), "'tpu'"));
  EXPECT_TRUE(refused(memlane_allocate_aligned(pool_, 1, 3, nullptr, &block), "alignment"));
  EXPECT_TRUE(refused(memlane_fill(block, 6, "abc", 3), "not 3"));
  EXPECT_TRUE(refused(memlane_fill(block, 6, "abcd", 4), "multiple"));
  EXPECT_TRUE(refused(memlane_fill(block, SIZE_MAX, "a", 1), "wrap"));
  EXPECT_TRUE(
      gives(memlane_allocate(pool_, SIZE_MAX, nullptr, &block), MEMLANE_ERROR_OUT_OF_MEMORY));
  EXPECT_STREQ(memlane_status_text(-1), "unknown status");
}

TEST_P(CApi, RefusesStaleAndForeignHandles) {
  memlane_pool stale = nullptr;
  memlane_pool successor = nullptr;
  ASSERT_TRUE(ok(memlane_pool_create(device_, nullptr, &stale)));
  ASSERT_TRUE(ok(memlane_pool_release(stale)));
  ASSERT_TRUE(ok(memlane_pool_create(device_, nullptr, &successor)));
  for (void* wrong :
       std::array<void*, 5>{stale, stream_, device_, this, reinterpret_cast<void*>(1)}) {
    EXPECT_TRUE(refused(memlane_pool_trim(static_cast<memlane_pool>(wrong), 0), "not a pool's"));
    EXPECT_TRUE(refused(memlane_pool_release(static_cast<memlane_pool>(wrong)), "not a pool's"));
  }
  for (void* wrong : std::array<void*, 3>{pool_, this, reinterpret_cast<void*>(1)}) {
    EXPECT_TRUE(refused(memlane_free(pool_, nullptr, static_cast<memlane_stream>(wrong)),
                        "not a stream's"));
    EXPECT_TRUE(refused(memlane_pool_create(static_cast<memlane_device>(wrong), nullptr, &stale),
                        "not a device's"));
  }
  EXPECT_TRUE(ok(memlane_pool_release(successor)));
}

TEST_P(CApi, GivesEachThreadItsOwnHandlesAndMessage) {
  EXPECT_TRUE(refused(memlane_gpu_count(nullptr), "memlane_gpu_count"));
  std::vector<std::jthread> threads;
  for (int count = 0; count != 4; ++count) {
    threads.emplace_back([this] {
      EXPECT_STREQ(memlane_last_error(), "");
      std::vector<memlane_pool> pools(700);
      for (memlane_pool& pool : pools) {
        EXPECT_TRUE(ok(memlane_pool_default(device_, MEMLANE_KIND_DEVICE, &pool)));
      }
      for (memlane_pool pool : pools) EXPECT_TRUE(ok(memlane_pool_release(pool)));
      EXPECT_TRUE(refused(memlane_pool_release(pools[0]), "memlane_pool_release"));
    });
  }
  threads.clear();
  EXPECT_TRUE(ok(memlane_pool_trim(pool_, 0)));
  EXPECT_STREQ(memlane_last_error(), "memlane_gpu_count: the output is null");
}

TEST_P(CApi, GivesAStatusWhenTheHostHasNoMemory) {
  const auto round = [&](Trial& trial) {
    memlane_pool pool = nullptr;
    memlane_status status = MEMLANE_OK;
    EXPECT_TRUE(trial.attempt([&] { status = memlane_pool_create(device_, nullptr, &pool); }));
    EXPECT_EQ(status, pool != nullptr ? MEMLANE_OK : MEMLANE_ERROR_OUT_OF_MEMORY);
    EXPECT_TRUE(ok(memlane_pool_release(pool)));
  };
  EXPECT_GT(sweep({.what = Failing::allocation, .lasting = true}, round, 16), 0U);
}

TEST_P(CApiOnGpu, RefusesAFillPastTheEndOfItsMemory) {
  EXPECT_TRUE(gives(memlane_fill(allocate(16), kGiB << 14, "a", 1), MEMLANE_ERROR_OUT_OF_RANGE));
}

TEST_P(CApiOnGpu, RecordsAFillAndKeepsTheCapture) {
  std::uint8_t* block = allocate(4096);
  const Stream stream = borrowed(stream_);
  ASSERT_TRUE(ok(memlane_fill(block, 4096, "a", 1)));
  Graph graph(stream);
  ASSERT_TRUE(ok(memlane_fill_async(block, 4096, "b", 1, stream_)));
  EXPECT_TRUE(gives(memlane_stream_synchronize(stream_), MEMLANE_ERROR_CAPTURE));
  ASSERT_TRUE(graph.end());
  EXPECT_TRUE(holds(stream, block, 'a', 4096));
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, block, 'b', 4096));
}

}  // namespace
}  // namespace memlane::testing
