// The manual's `cpp` blocks, run on Device::best(). Each test defines the names that its block
// takes for granted, and then checks what the block and its comments claim.
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <vector>

#include <memlane/adaptors/allocator.hpp>
#include <memlane/memlane.hpp>
#include <memlane/smem.hpp>

#include "context.hpp"

// Not in the library's namespace, so that the blocks see only what a user's program does.
namespace manual {
namespace {

using namespace memlane;
using namespace std::chrono_literals;

TEST_F(Manual, MakesABuffer) {
#include "buffers/make-a-buffer.cpp.inc"
  EXPECT_EQ(a.name(), "weights");
  EXPECT_EQ(values, a.data());
  EXPECT_TRUE(p.is_host_accessible());
  EXPECT_EQ(p.stream(), s);
}

TEST_F(Manual, ViewsPartOfABuffer) {
  const auto keeper = std::make_shared<DeviceMemory>(bytes, d);
  void* pointer = keeper->data();
#include "buffers/view-part-of-a-buffer.cpp.inc"
  EXPECT_EQ(contents(w), counting(16, offset));
  EXPECT_EQ(f.data(), pointer);
  EXPECT_EQ(keeper.use_count(), 2);
}

TEST_F(Manual, ConvertsTensors) {
  const int rows = 3;
  const int columns = 5;
#include "buffers/convert-between-tensors-and-buffers.cpp.inc"
  EXPECT_EQ(n.name(), "x");
  EXPECT_EQ(n.size(), 15);
  EXPECT_EQ(h.size_bytes(), 30);
}

TEST_F(Manual, ChoosesADevice) {
#include "streams/choose-a-device.cpp.inc"
  EXPECT_LE(m.free, m.total);
  EXPECT_NE(printed().find("cpu: "), std::string::npos);
}

TEST_F(Manual, QueuesWork) {
  std::atomic<bool> done = false;
#include "streams/queue-work.cpp.inc"
  EXPECT_TRUE(done);
}

TEST_F(Manual, DropsABufferThatAnotherStreamUses) {
  const DeviceMemory result(kBufferBytes, d, {.stream = other});
  b.stream().synchronize();
  raw::memcpy_async(result.data(), b.data(), kBufferBytes, other);
#include "streams/a-buffer-has-a-stream.cpp.inc"
  DeviceMemory(kBufferBytes, d).fill(std::byte{0});
  EXPECT_EQ(contents(result), counting(kBufferBytes));
}

TEST_F(Manual, UsesAPool) {
#include "pool/the-pool.cpp.inc"
  EXPECT_EQ(pool.stats().peak_live_bytes, bytes);
  EXPECT_EQ(pool.stats().live_bytes, 0);
}

TEST_F(Manual, RecordsAUse) {
  const Pool pool(d);
  const DeviceMemory copy(bytes, d, {.stream = other});
  void* result = copy.data();
  void* p = pool.allocate(bytes, s);
  raw::memcpy_async(p, b.data(), bytes, s);
  other.wait(s.record());
#include "pool/order-work-on-streams.cpp.inc"
  DeviceMemory(bytes, d, {.stream = s, .pool = pool}).fill(std::byte{0});
  EXPECT_EQ(contents(copy), counting(bytes));
}

TEST_F(Manual, EvictsFromACache) {
  struct Cache {
    DeviceMemory entry;
    bool evict(std::size_t /*bytes*/) { return !entry.take().empty(); }
  };
  const Pool pool(d, {.limit = 16 << 20});
  Cache cache{DeviceMemory(12 << 20, d, {.pool = pool})};
#include "pool/limit-it-trim-it-and-run-out.cpp.inc"
  const DeviceMemory next(12 << 20, d, {.pool = pool});
  EXPECT_TRUE(cache.entry.empty());
}

TEST_F(Manual, CopiesAndFills) {
  std::vector<std::byte> vector = counting(kBufferBytes, 9);
  const DeviceMemory a = counted(kBufferBytes, 5);
  const DeviceMemory source = counted(kBufferBytes);
  const std::size_t source_offset = 8;
  const std::stop_token token;
#include "transfers/copy-and-fill.cpp.inc"
  EXPECT_EQ(vector, counting(kBufferBytes, 9));
  EXPECT_EQ(contents(b), std::vector<std::byte>(kBufferBytes));
}

TEST_F(Manual, WaitsForATask) {
  const auto body = [&]() -> Coroutine {
#include "transfers/wait-for-a-task.cpp.inc"
    EXPECT_TRUE(done);
    next.wait();
  };
  body().ended.get();
  EXPECT_EQ(printed(), "completed\n");
  EXPECT_EQ(contents(b.view(offset, bytes)), host_bytes);
}

TEST_F(Manual, RunsInTheBackground) {
  counted(kBufferBytes, 5).copy_to_file("weights.bin");
#include "transfers/run-in-the-background.cpp.inc"
  EXPECT_EQ(contents(b), counting(kBufferBytes, 5));
}

TEST_F(Manual, Cancels) {
  counted(kBufferBytes, 3).copy_to_file("weights.bin");
  const auto resume_from = [&](std::size_t done) {
    b.copy_from_file("weights.bin", done, done, kBufferBytes - done);
  };
#include "transfers/cancel.cpp.inc"
  EXPECT_EQ(contents(b), counting(kBufferBytes, 3));
}

TEST_F(Manual, CopiesManyRanges) {
  const DeviceMemory cache(8192, d);
  const DeviceMemory pages = counted(12288);
#include "transfers/copy-many-ranges.cpp.inc"
  EXPECT_EQ(contents(cache.view(0, 4096)), counting(4096, 8192));
  EXPECT_EQ(contents(cache.view(4096, 4096)), counting(4096));
}

TEST_F(Manual, CopiesWithStrides) {
  const std::size_t row_bytes = 24, height = 4, pitch = 32, depth = 2, plane_pitch = 256;
  const std::size_t rows = 3, row_stride_bytes = 64, columns = 4, column_stride_bytes = 8;
  const std::vector<std::byte> pixels = counting(row_bytes * height, 100);
  const Tensor<std::byte, 2> x({32, 64}, d);
  const Tensor<std::byte, 3> y(counted(4 * 10 * 32), {4, 10, 32});
#include "transfers/copy-with-strides.cpp.inc"
  const std::vector<std::byte> after = contents(x);
  EXPECT_EQ(after[11 * 64 + 2 * 5], contents(y)[(3 * 10 + 1) * 32 + 5]);
  EXPECT_EQ(contents(b.view(pitch, row_bytes)), counting(row_bytes, 100 + row_bytes));
  EXPECT_EQ(contents(b.view(row_bytes, 8)), counting(8, row_bytes));
}

TEST_F(Manual, ReadsAndWritesFiles) {
  const std::uint64_t file_offset = 16;
  counted(kBufferBytes, 3).copy_to_file("weights.bin");
#include "transfers/read-and-write-files.cpp.inc"
  EXPECT_EQ(contents(b), counting(kBufferBytes, 3));
  EXPECT_EQ(std::filesystem::file_size("weights.bin"), kBufferBytes);
}

TEST_F(Manual, ReadsAndWritesManyRanges) {
  std::filesystem::remove("weights.bin");
  const std::vector<std::byte> before = contents(b);
#include "transfers/many-ranges-in-one-call.cpp.inc"
  EXPECT_EQ(contents(b), before);
  EXPECT_EQ(std::filesystem::file_size("weights.bin"), 508);
}

TEST_F(Manual, CopiesBetweenBarePointers) {
  void* to = b.data();
  const void* from = host;
  const Stream stream = d.default_stream();
  const std::vector<raw::Copy> copies = {{b.data<char>() + bytes, from, bytes}};
#include "transfers/copy-between-bare-pointers.cpp.inc"
  EXPECT_EQ(contents(b.view(0, bytes)), host_bytes);
  EXPECT_EQ(contents(b.view(bytes, bytes)), host_bytes);
}

TEST_F(Manual, PinsMemory) {
  const std::size_t bytes = 1 << 20;
  std::vector<std::byte> vector = counting(bytes);
#include "transfers/pin-memory.cpp.inc"
  EXPECT_EQ(static_cast<bool>(pin), d.type() == DeviceType::cuda);
  staging.copy_from_host(vector);
  EXPECT_EQ(contents(staging), vector);
}

TEST_F(Manual, GrowsABuffer) {
#include "growing/grow-a-buffer-without-copying.cpp.inc"
  EXPECT_EQ(cache.size_bytes(), 256 << 20);
  EXPECT_EQ(contents(cache.view(offset, bytes)), std::vector<std::byte>(bytes));
}

TEST_F(Manual, Spills) {
  const std::size_t bytes = 4 << 20;
#include "growing/spill-to-the-host.cpp.inc"
  const DeviceMemory large(2 * bytes, d, {.pool = pool});
  EXPECT_EQ(pool.stats().spills, 1);
}

TEST_F(Manual, Shares) {
#include "sharing/sharing-between-processes.cpp.inc"
  EXPECT_EQ(handle.size(), 32);
  b.copy_from_host(host_bytes);
  EXPECT_EQ(contents(v), host_bytes);
}

TEST_F(Manual, PutsContainersInAPool) {
  const std::size_t n = 100;
#include "adaptors/standard-containers.cpp.inc"
  EXPECT_TRUE(d.pool(MemoryKind::pinned).owns(staging.data()));
  EXPECT_TRUE(d.pool(MemoryKind::pinned).owns(more.data()));
}

TEST_F(Manual, ListsLiveBlocks) {
#include "leaks/ask-a-running-program.cpp.inc"
  EXPECT_NE(printed().find(std::to_string(bytes) + " kv decoder\n"), std::string::npos);
}

TEST_F(Manual, Records) {
  const auto train = [&] { const DeviceMemory block(bytes, d, "gradients"); };
#include "diagnostics/record-a-run.cpp.inc"
  EXPECT_NE(text_of("run.memlane").find("gradients"), std::string::npos);
}

TEST_F(Manual, TakesSettings) {
#include "settings/pools.cpp.inc"
  EXPECT_EQ(pool.limit(), 1 << 30);
#include "settings/transfers.cpp.inc"
  EXPECT_EQ(transfer_settings().threads, 4);
  set_transfer_settings({});
}

namespace shared_memory {

using namespace smem;
using half = Float16;

#include "shared-memory/plan-a-kernels-memory.cpp.inc"

#include "shared-memory/avoid-bank-conflicts.cpp.inc"

static_assert(cost == 32 && ideal_passes(down_column(16)) == 4);
static_assert(std::is_same_v<Layout, Swizzled<32, 64, 128>>);

TEST_F(Manual, PrintsAPlan) {
  std::cout << Memory{};
  const char* shown =
#include "shared-memory/plan-a-kernels-memory.text.inc"
      ;
  EXPECT_EQ(printed(), shown);
}

}  // namespace shared_memory
}  // namespace
}  // namespace manual
