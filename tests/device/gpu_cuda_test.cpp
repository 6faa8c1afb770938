// What a GPU offers transfers: loaded kernels, pointer look-up, pinning and pinned memory.
#include "device/gpu.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "device/cuda/kernels/image.hpp"
#include "device/gpus.hpp"
#include "fake_driver/control.hpp"
#include "kit/chunk.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

using detail::Address;
using detail::identify_pointer;

const auto kPage = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

detail::Gpu& gpu() { return gpu_of(Device::cuda(0)); }

bool has_kernels() { return detail::cuda::kernel_image() != nullptr; }

/// Ordinary pages full of `value`.
std::shared_ptr<std::uint8_t> new_pages(std::size_t count, std::uint8_t value) {
  const std::size_t bytes = count * kPage;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memset(pages, value, bytes);
  return {static_cast<std::uint8_t*>(pages), [bytes](void* dying) { munmap(dying, bytes); }};
}

std::shared_ptr<const void> pin(const void* pointer, std::size_t bytes) {
  gpu().pin(pointer, bytes);
  return {pointer, [](const void* pinned) { gpu().unpin(pinned); }};
}

/// Fills `chunk` with 9s: its first third by a fill, and each other by a copy of the one before.
void launch_each_kernel(const Chunk& chunk, const Stream& stream) {
  const std::size_t bytes = chunk.size() / 3;
  const Address start = address_of(chunk.data());
  const detail::Kernels& kernels = *gpu().kernels();
  detail::PatternFill fill{start, bytes, {}};
  std::memset(fill.pattern, 9, sizeof fill.pattern);
  kernels.fill(fill, stream.native());
  kernels.copy_segments(std::array{detail::Segment{start + bytes, start, bytes}}, stream.native());
  kernels.copy_strided({start + 2 * bytes, start + bytes, 0, bytes, bytes, 0, {}, {}, {}},
                       stream.native());
}

using Launches = BackendTest;

TEST_P(Launches, ArePossibleIfTheBuildHasAnImage) {
  EXPECT_EQ(gpu().kernels() != nullptr, has_kernels());
}

TEST_P(Launches, CanBeCapturedAndNeedNoCurrentContext) {
  if (!has_kernels()) GTEST_SKIP() << "needs a build with kernels";
  ASSERT_NE(gpu().kernels(), nullptr);
  const Chunk chunk(device(), 3 * kKiB);
  const Stream stream(device());
  Graph graph(stream);
  launch_each_kernel(chunk, stream);
  ASSERT_TRUE(graph.end());
  queue_fill(stream, chunk.data(), 0, chunk.size());
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, chunk.data(), 9, chunk.size()));

  const Stream legacy = device().default_stream();
  queue_fill(legacy, chunk.data(), 0, chunk.size());
  std::thread([&] {
    launch_each_kernel(chunk, legacy);
    EXPECT_EQ(current_context(), nullptr);
  }).join();
  EXPECT_TRUE(holds(legacy, chunk.data(), 9, chunk.size()));
}

const Program kLaunchesBesideAStall("launches_beside_a_stall", [] {
  const Device device = Device::cuda(0);
  const Chunk chunk(device, 3 * kKiB);
  const Stream stream(device);
  const Stream held(device);
  const Stall stall(held);
  launch_each_kernel(chunk, stream);
  return holds(stream, chunk.data(), 9, chunk.size()) && stall.is_holding() ? 0 : 1;
});

TEST_P(Launches, DoNotWaitForOtherStreamsEvenTheFirstTime) {
  if (!has_kernels()) GTEST_SKIP() << "needs a build with kernels";
  EXPECT_TRUE(is_clean(kLaunchesBesideAStall.run()));
}

MEMLANE_TEST_ON(Launches, gpu_only());

const Program kModuleIsRefused("module_is_refused", [] {
  fake::fail_call("cuModuleLoadData", 1, CUDA_ERROR_NO_BINARY_FOR_GPU);
  if (gpu().kernels() != nullptr) return 1;
  fake::fail_call("cuModuleGetFunction", 3);
  if (gpu_of(Device::cuda(1)).kernels() != nullptr) return 2;
  const Chunk chunk(Device::cuda(0), kKiB);
  const Stream stream(Device::cuda(0));
  queue_fill(stream, chunk.data(), 1, kKiB);
  return holds(stream, chunk.data(), 1, kKiB) && gpu().kernels() == nullptr ? 0 : 3;
});

const Program kReachesPageableMemory("reaches_pageable_memory", [] {
  fake::set_pageable_access(true);
  const bool reaches = gpu().reaches_pageable_memory();
  const bool unknown = identify_pointer(&reaches).kind == MemoryKind::host;
  return reaches && unknown && fake::calls("cuDevicePrimaryCtxRetain") == 0 ? 0 : 1;
});

using OpeningAGpu = FakeDriverTest;

TEST_F(OpeningAGpu, SurvivesARefusedModule) { EXPECT_TRUE(is_clean(kModuleIsRefused.run())); }

TEST_F(OpeningAGpu, IsNotNeededToAskAboutHostMemory) {
  EXPECT_FALSE(gpu().reaches_pageable_memory());
  EXPECT_TRUE(is_clean(kReachesPageableMemory.run()));
}

class Pointers : public BackendTest {
 protected:
  /// Asks about the first and the last byte: here, with no context, and during a capture.
  static void expect_identity(const void* pointer, std::size_t bytes, MemoryKind memory,
                              const Device& owner = device()) {
    const auto ask = [&] {
      for (const std::size_t offset : {std::size_t{0}, bytes - 1}) {
        const auto info = identify_pointer(static_cast<const std::byte*>(pointer) + offset);
        EXPECT_EQ(info.kind, memory);
        if (memory == MemoryKind::host) continue;
        EXPECT_EQ(info.gpu, &gpu_of(owner)) << memory;
        EXPECT_LE(info.begin, address_of(pointer)) << memory;
        EXPECT_GE(info.end, address_of(pointer) + bytes) << memory;
        EXPECT_TRUE(info.kernels_reach) << memory;
      }
    };
    std::thread(ask).join();
    const Stream stream(device());
    const detail::cuda::CurrentScope current(context_of(device()));
    Graph graph(stream);
    ask();
    EXPECT_TRUE(graph.end());
  }
};

TEST_P(Pointers, AreKnownForChunksOfEveryKindOnEveryGpu) {
  for (const Device& owner : {device(), Device::cuda(gpu_count() - 1)}) {
    for (const MemoryKind memory :
         {MemoryKind::host, MemoryKind::device, MemoryKind::pinned, MemoryKind::managed}) {
      const Chunk chunk(owner, 3 * kMiB + 1, memory);
      expect_identity(chunk.data(), chunk.size(), memory, owner);
    }
  }
  expect_identity(nullptr, 1, MemoryKind::host);
}

TEST_P(Pointers, AreKnownAcrossThePagesOfAReservation) {
  detail::MemorySource& source = gpu().memory(MemoryKind::device);
  const std::size_t size = source.traits().granularity;
  const Address start = source.reserve(4 * size, size);
  for (const Address slot : {start + size, start + 2 * size}) {
    const detail::PageHandle page = source.create_page(size);
    source.map(slot, size, page);
    source.release_page(page);
  }
  expect_identity(reinterpret_cast<void*>(start + size), 2 * size, MemoryKind::device);
  EXPECT_TRUE(source.unmap(start + size, 2 * size));
  source.unreserve(start, 4 * size);
}

TEST_P(Pointers, AreKnownForTheDriversOwnPinnedMemory) {
  const detail::cuda::CurrentScope current(context_of(device()));
  void* pinned = nullptr;
  ASSERT_EQ(raw_driver().cuMemHostAlloc(&pinned, kMiB, 0), CUDA_SUCCESS);
  expect_identity(pinned, kMiB, MemoryKind::pinned);
  EXPECT_EQ(raw_driver().cuMemFreeHost(pinned), CUDA_SUCCESS);
}

TEST_P(Pointers, AreKnownForTheDriversPool) {
  const Stream stream(device());
  const detail::cuda::CurrentScope current(context_of(device()));
  CUdeviceptr address = 0;
  ASSERT_EQ(raw_driver().cuMemAllocAsync(&address, kMiB, stream.native()), CUDA_SUCCESS);
  expect_identity(reinterpret_cast<void*>(address), kMiB, MemoryKind::device);
  EXPECT_EQ(raw_driver().cuMemFreeAsync(address, stream.native()), CUDA_SUCCESS);
  stream.synchronize();
}

TEST_P(Pointers, AreKnownToTheByteForRangesPinnedOnOnePage) {
  const auto pages = new_pages(3, 0);
  std::uint8_t* first = pages.get() + 3;
  std::uint8_t* second = first + kPage;
  auto first_pin = pin(first, kPage);
  const auto second_pin = pin(second, 101);
  expect_identity(first, kPage, MemoryKind::pinned);
  EXPECT_EQ(identify_pointer(first).end, address_of(second));
  EXPECT_EQ(identify_pointer(second).begin, address_of(second));
  EXPECT_EQ(identify_pointer(second + 101).kind, MemoryKind::host);

  first_pin.reset();
  expect_identity(first, kPage, MemoryKind::host);
  const Stream stream(device());
  queue_fill(stream, second, 4, 101);
  EXPECT_TRUE(holds(stream, second, 4, 101));
  EXPECT_EQ(second[-1] + second[101], 0);
}

MEMLANE_TEST_ON(Pointers, gpu_only());

using Pinning = BackendTest;

TEST_P(Pinning, RefusesWhatIsPinnedAlreadyOrIsNotHostMemory) {
  using Error = std::invalid_argument;
  const auto pages = new_pages(4, 0);
  const auto pinned = pin(pages.get() + kPage, kPage);
  const Chunk chunk(device(), kKiB);
  EXPECT_TRUE(throws<Error>([&] { return pin(pages.get() + kPage + 1, 1); }, {"already"}));
  EXPECT_TRUE(throws<Error>([&] { return pin(pages.get(), 3 * kPage); }, {"already"}));
  EXPECT_TRUE(throws<Error>([&] { return pin(chunk.data(), kKiB); }, {"host memory"}));
  ASSERT_EQ(mprotect(pages.get() + 3 * kPage, kPage, PROT_NONE), 0);
  EXPECT_TRUE(throws<Error>([&] { return pin(pages.get() + 2 * kPage, 2 * kPage); }, {"readable"}));
}

TEST_P(Pinning, TakesReadOnlyPagesEvenDuringACapture) {
  if (context_of(device()).attribute(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED) == 0) {
    GTEST_SKIP() << "the GPU cannot pin read-only pages";
  }
  const auto pages = new_pages(2, 5);
  ASSERT_EQ(mprotect(pages.get(), 2 * kPage, PROT_READ), 0);
  const Chunk chunk(device(), 2 * kPage);
  const Stream stream(device());
  Graph graph(stream);
  const auto pinned = pin(pages.get(), 2 * kPage);
  EXPECT_TRUE(graph.end());
  EXPECT_EQ(identify_pointer(pages.get()).kind, MemoryKind::pinned);
  gpu().copy({chunk.data()}, {pages.get()}, 2 * kPage, stream.native());
  EXPECT_TRUE(holds(stream, chunk.data(), 5, 2 * kPage));
}

TEST_P(Pinning, MakesTheDriverRefuseACopyThatRunsPastTheRange) {
  const auto pages = new_pages(2, 5);
  const auto pinned = pin(pages.get(), kPage);
  const Chunk chunk(device(), 2 * kPage);
  const Stream stream(device());
  EXPECT_TRUE(throws<DeviceError>(
      [&] { gpu().copy({chunk.data()}, {pages.get()}, 2 * kPage, stream.native()); },
      {"INVALID_VALUE"}));
  stream.synchronize();
}

TEST_P(Pinning, GivesChunksOfTheSizeAskedThatAForkedChildLeavesAlone) {
  constexpr std::size_t kBytes = 2 * kMiB + 5;
  detail::children_share_pinned.store(false);  // A framework's test may have left it on.
  std::optional<Chunk> chunk(std::in_place, device(), kBytes, MemoryKind::pinned);
  void* start = chunk->data();
  EXPECT_EQ(address_of(start) % (2 * kMiB), 0U);
  EXPECT_LE(identify_pointer(start).end, address_of(start) + kBytes + kPage);
  EXPECT_TRUE(is_clean(run_forked([&] {
    EXPECT_EQ(identify_pointer(start).kind, MemoryKind::host);
    // The child has nothing there, so a hint gets it that very address.
    ASSERT_EQ(mmap(start, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), start);
    chunk.reset();
    EXPECT_EQ(mprotect(start, kPage, PROT_NONE), 0);
  })));
  chunk.reset();
  EXPECT_EQ(identify_pointer(start).kind, MemoryKind::host);
}

TEST_P(Pinning, RefusesAChunkBeyondTheHostsFreeMemory) {
  const std::size_t bytes = Device::cpu().mem_info().total + kMiB;
  EXPECT_TRUE(throws<OutOfMemory>([&] { return Chunk(device(), bytes, MemoryKind::pinned); },
                                  {"pinned", "cuda:0", "free"}));
}

MEMLANE_TEST_ON(Pinning, gpu_only());

using PinnedChunks = FakeDriverTest;

TEST_F(PinnedChunks, ComeFromTheDriverIfItWillNotRegister) {
  const fake::Census before = fake::census();
  {
    const Chunk registered(Device::cuda(0), kMiB, MemoryKind::pinned);
    EXPECT_EQ(fake::calls("cuMemHostAlloc"), 0U);
    fake::fail_call("cuMemHostRegister", 1, CUDA_ERROR_NOT_SUPPORTED);
    const Chunk allocated(Device::cuda(0), kMiB, MemoryKind::pinned);
    EXPECT_EQ(fake::calls("cuMemHostAlloc"), 1U);
    EXPECT_EQ(fake::census().host_bytes, before.host_bytes + 2 * kMiB);
    fake::set_host_capacity(0);
    EXPECT_THROW(Chunk(Device::cuda(0), kMiB, MemoryKind::pinned), OutOfMemory);
  }
  EXPECT_EQ(fake::census(), before);
}

}  // namespace
}  // namespace memlane::testing
