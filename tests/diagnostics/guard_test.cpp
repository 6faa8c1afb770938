// Guard mode, on every backend and kind of memory.
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include <memlane/memlane.hpp>

#include "device/cpu/shadow.hpp"
#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kOdd = 1001;

/// The one fault of a pool has all of `words`.
::testing::AssertionResult has_fault(const Pool& pool, std::initializer_list<const char*> words) {
  const std::vector<std::string> faults = pool.check_guards();
  if (faults.size() != 1) return ::testing::AssertionFailure() << faults.size() << " faults";
  for (const char* word : words) {
    if (faults[0].find(word) == std::string::npos)
      return ::testing::AssertionFailure() << faults[0];
  }
  return ::testing::AssertionSuccess();
}

/// Writes one byte that AddressSanitizer would object to first.
void queue_stray_write(const Stream& stream, void* block, std::ptrdiff_t offset) {
  char* byte = static_cast<char*>(block) + offset;
  if (stream.device().type() == DeviceType::cuda) return queue_fill(stream, byte, 7, 1);
  stream.enqueue([byte] {
    detail::allow_access(reinterpret_cast<detail::Address>(byte), 1);
    *byte = 7;
  });
}

class Guarded : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (on_gpu() && kind() == MemoryKind::host) GTEST_SKIP() << "no stream can write it";
  }
  static Pool guarded_pool(GuardMode mode = GuardMode::on,
                           std::optional<std::size_t> limit = std::nullopt) {
    return Pool(device(), {.limit = limit, .kind = kind(), .guard = mode});
  }
};

TEST_P(Guarded, ReportsAOneByteOverrunWithTheNameAndTheOffset) {
  for (const GuardMode mode : {GuardMode::on, GuardMode::strict}) {
    const Pool pool = guarded_pool(mode);
    const Stream stream(device());
    {
      const Scope scope("load");
      DeviceMemory buffer(kOdd, device(), {.name = "early", .stream = stream, .pool = pool});
      buffer.set_name("weights");
      EXPECT_TRUE(holds(stream, buffer.data(), 0xff, kOdd));
      queue_fill(stream, buffer.data(), 1, kOdd);
      stream.synchronize();
      EXPECT_TRUE(pool.check_guards().empty());
      queue_stray_write(stream, buffer.data(), kOdd);
    }
    EXPECT_TRUE(has_fault(pool, {"overrun of 'weights' in scope 'load'", "at offset 1001"}));
    EXPECT_TRUE(pool.check_guards().empty());

    void* block = pool.allocate(kOdd, stream, 4096);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 4096, 0U);
    queue_stray_write(stream, block, -1);
    stream.synchronize();
    EXPECT_TRUE(has_fault(pool, {"underrun", "at offset -1"}));
    pool.deallocate(block, stream);
    EXPECT_THROW(pool.deallocate(block, stream), InvalidPointer);
  }
}

TEST_P(Guarded, ReportsAWriteAfterFreeButNotWorkThatTheFreeFollows) {
  const Pool pool = guarded_pool();
  const Stream stream(device());
  const Stream other(device());
  void* shared = pool.allocate(kOdd, stream);
  void* own = pool.allocate(kOdd, stream);
  {
    Stall stall(other);
    queue_fill(other, shared, 1, kOdd);
    pool.record_use(shared, other);
    queue_fill(stream, own, 1, kOdd);
    pool.deallocate(shared, stream);
    pool.deallocate(own, stream);
    stream.synchronize();
    EXPECT_TRUE(stall.is_holding());
  }
  EXPECT_TRUE(pool.check_guards().empty());
  EXPECT_NE(pool.allocate(kOdd, stream), own);
  queue_stray_write(stream, own, 40);
  stream.synchronize();
  EXPECT_TRUE(has_fault(pool, {"write after free", "at offset 40"}));
}

TEST_P(Guarded, EmptiesItsQuarantineBeforeItFails) {
  for (const GuardMode mode : {GuardMode::on, GuardMode::strict}) {
    const Pool pool = guarded_pool(mode, 8 * kMiB);
    const Stream stream(device());
    for (int round = 0; round != 3; ++round) {
      void* block = pool.allocate(5 * kMiB, stream);
      EXPECT_EQ(pool.stats().live_bytes, 5 * kMiB);
      EXPECT_EQ(pool.snapshot().at(0).pointer, block);
      EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(4 * kMiB, stream); },
                                      {"requested 4194304 bytes", "5.00 MiB in 1 block"}));
      pool.deallocate(block, stream);
    }
    EXPECT_TRUE(pool.check_guards().empty());
    pool.trim();
    EXPECT_EQ(pool.stats().live_blocks, 0U);
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  }
}

MEMLANE_TEST_ON(Guarded, every_kind());

class GuardedOnGpu : public Guarded {};

TEST_P(GuardedOnGpu, LeavesCapturesValidAndTheirMemoryAlone) {
  for (const GuardMode mode : {GuardMode::on, GuardMode::strict}) {
    const Pool pool = guarded_pool(mode);
    const ForeignStream blocking(device(), true);
    const Stream stream = Stream::borrow(device(), blocking.handle(), blocking.owner());
    void* input = pool.allocate(kOdd, stream);
    void* bystander = pool.allocate(kOdd);
    Graph graph(stream);
    void* result = pool.allocate(kOdd, stream);
    queue_fill(stream, result, 2, kOdd);
    queue_fill(stream, input, 3, kOdd);
    pool.deallocate(input, stream);
    pool.deallocate(bystander);
    pool.deallocate(pool.allocate(kOdd));
    EXPECT_TRUE(pool.check_guards().empty());
    ASSERT_TRUE(graph.end());

    pool.trim();
    graph.launch(stream);
    EXPECT_TRUE(holds(stream, result, 2, kOdd));
    pool.deallocate(result, stream);
    graph.destroy();
    EXPECT_TRUE(pool.check_guards().empty());
    stream.synchronize();
    pool.trim();
    EXPECT_EQ(pool.stats().live_blocks, 0U);
  }
}

MEMLANE_TEST_ON(GuardedOnGpu, gpu_only());

TEST(StrictGuard, FaultsAtTheFirstBytePastABlockAndAfterItsFree) {
  const Pool pool(Device::cpu(), {.guard = GuardMode::strict});
  auto* block = static_cast<volatile char*>(pool.allocate(kKiB));
  EXPECT_TRUE(is_clean(run_forked([&] { block[kKiB - 1] = 1; })));
  EXPECT_NE(run_forked([&] { block[kKiB] = 1; }).status, 0);
  pool.deallocate(const_cast<char*>(block));
  EXPECT_NE(run_forked([&] { block[0] = 1; }).status, 0);
}

TEST(AddressSanitizer, SeesOverrunsAndUsesAfterFreeInAnUnguardedPool) {
  if (!detail::has_address_sanitizer()) GTEST_SKIP() << "needs AddressSanitizer";
  const Pool pool(Device::cpu());
  auto* block = static_cast<char*>(pool.allocate(kOdd));
  const auto is_caught = [&](std::size_t offset) {
    return run_forked([&] { block[offset] = 1; }).output.find("use-after-poison") !=
           std::string::npos;
  };
  block[kOdd - 1] = 1;
  EXPECT_TRUE(is_caught(kOdd));
  pool.deallocate(block);
  EXPECT_TRUE(is_caught(0));
  std::memset(pool.allocate(kKiB), 1, kKiB);
}

}  // namespace
}  // namespace memlane::testing
