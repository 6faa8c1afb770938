#include "timing.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <vector>

#include <memlane/device_memory.hpp>
#include <memlane/pool.hpp>
#include <memlane/raw.hpp>

#include "driver.hpp"

namespace memlane::plugins {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kBlocksLive = 8;
/// The clock is read only between batches, which grow until they take this long.
constexpr std::chrono::microseconds kShortestBatch{200};
constexpr int kPoolReleaseThreshold = 4;  // CU_MEMPOOL_ATTR_RELEASE_THRESHOLD

/// The median over batches, which leaves out the ones that were interrupted.
template <typename Step>
double time_step(double seconds, Step step) {
  step();
  std::vector<double> samples;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  for (std::size_t steps = 1; samples.empty() || Clock::now() < end;) {
    const auto start = Clock::now();
    for (std::size_t done = 0; done < steps; ++done) step();
    const std::chrono::duration<double> taken = Clock::now() - start;
    if (taken < kShortestBatch) {
      steps *= 2;
    } else {
      samples.push_back(taken.count() / static_cast<double>(steps));
    }
  }
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

template <typename Allocate, typename Free>
double time_blocks(double seconds, Allocate allocate, Free free) {
  const double round = time_step(seconds, [&] {
    std::array<void* volatile, kBlocksLive> blocks{};  // Or `malloc` is optimized away.
    for (auto& block : blocks) block = allocate();
    for (auto& block : blocks) free(block);
  });
  return round / kBlocksLive;
}

double time_malloc(std::size_t bytes, double seconds) {
  const auto allocate = [&] {
    void* block = std::malloc(bytes);
    if (block == nullptr) throw std::bad_alloc();
    return block;
  };
  return time_blocks(seconds, allocate, [](void* block) { std::free(block); });
}

/// `rest` are the arguments that both of the driver's functions end with.
template <typename... Rest>
double time_driver(const char* allocate_name, const char* free_name, std::size_t bytes,
                   double seconds, Rest... rest) {
  const DriverFunction<void**, std::size_t, Rest...> allocate(allocate_name);
  const DriverFunction<void*, Rest...> free(free_name);
  const auto allocate_one = [&] {
    void* block = nullptr;
    allocate(&block, bytes, rest...);
    return block;
  };
  return time_blocks(seconds, allocate_one, [&](void* block) { free(block, rest...); });
}

double time_driver_pool(const Stream& stream, std::size_t bytes, double seconds) {
  int gpu = 0;
  void* pool = nullptr;
  std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
  DriverFunction<int*>{"cuCtxGetDevice"}(&gpu);
  DriverFunction<void**, int>("cuDeviceGetDefaultMemPool")(&pool, gpu);
  DriverFunction<void*, int, void*>("cuMemPoolSetAttribute")(pool, kPoolReleaseThreshold, &keep);
  const double each =
      time_driver("cuMemAllocAsync", "cuMemFreeAsync", bytes, seconds, stream.native());
  stream.synchronize();
  DriverFunction<void*, std::size_t>("cuMemPoolTrimTo")(pool, 0);
  return each;
}

using Copy = std::function<void(void* to, const void* from, std::size_t bytes)>;

Copy copy_of(const Device& device, Contender contender, bool upload) {
  if (contender == Contender::memlane) return upload ? raw::memcpy_htod : raw::memcpy_dtoh;
  if (device.type() == DeviceType::cpu) return std::memcpy;
  const DriverFunction<void*, const void*, std::size_t> copy(upload ? "cuMemcpyHtoD_v2"
                                                                    : "cuMemcpyDtoH_v2");
  const DriverFunction<void*> synchronize("cuStreamSynchronize");
  return [=](void* to, const void* from, std::size_t bytes) {
    copy(to, from, bytes);
    if (upload) synchronize(nullptr);  // The driver returns once pageable memory is staged.
  };
}

}  // namespace

double time_allocation(const Device& device, Contender contender, std::size_t bytes,
                       double seconds) {
  std::optional<PrimaryContext> context;
  if (device.type() != DeviceType::cpu) context.emplace(device);
  const Stream stream(device);
  if (contender == Contender::memlane) {
    const Pool pool = device.pool();
    return time_blocks(
        seconds, [&] { return pool.allocate(bytes, stream); },
        [&](void* block) { pool.deallocate(block, stream); });
  }
  if (!context) return time_malloc(bytes, seconds);
  if (contender == Contender::system_async) return time_driver_pool(stream, bytes, seconds);
  return time_driver("cuMemAlloc_v2", "cuMemFree_v2", bytes, seconds);
}

double time_copy(const Device& device, Contender contender, MemoryKind kind, bool upload,
                 std::size_t bytes, double seconds) {
  std::optional<PrimaryContext> context;
  if (device.type() != DeviceType::cpu) context.emplace(device);
  DeviceMemory host(bytes, device, {.kind = kind});
  DeviceMemory far(bytes, device);
  auto* const first = host.data<std::uint8_t>();

  // An odd period, so that a misplaced chunk shows. The buffers may hold an earlier run's bytes.
  std::array<std::uint8_t, 4093> pattern{};
  std::iota(pattern.begin(), pattern.end(), std::uint8_t{1});
  const auto each_period = [&](auto visit) {
    for (std::size_t offset = 0; offset < bytes; offset += pattern.size()) {
      visit(first + offset, std::min(pattern.size(), bytes - offset));
    }
  };
  each_period([&](void* part, std::size_t size) { std::memcpy(part, pattern.data(), size); });
  far.fill(std::byte{0}, 0, bytes);

  const Copy copy = copy_of(device, contender, upload);
  const auto go = [&](bool up) {
    void* to = up ? far.data() : first;
    const void* from = up ? first : far.data();
    if (up == upload) return time_step(seconds, [&] { copy(to, from, bytes); });
    raw::memcpy(to, from, bytes);
    return 0.0;
  };
  double taken = go(true);
  std::memset(first, 0, bytes);
  taken += go(false);
  each_period([&](const void* part, std::size_t size) {
    if (std::memcmp(part, pattern.data(), size) != 0) {
      throw std::runtime_error("a copy on " + to_string(device) + " gave the wrong bytes");
    }
  });
  return taken;
}

}  // namespace memlane::plugins
