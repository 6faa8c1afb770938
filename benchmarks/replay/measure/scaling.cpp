#include "replay/measure/scaling.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <latch>
#include <thread>
#include <vector>

#include "replay/measure/replayer.hpp"

namespace memlane::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kBatch = 16;
/// The figure is the median of these rounds, each many times the scheduler's slice.
constexpr std::size_t kRounds = 3;
constexpr std::chrono::milliseconds kRoundLength{150};

/// 256 B to 512 KiB, in powers of two.
constexpr std::size_t size_of(std::size_t index) noexcept { return std::size_t{256} << index % 12; }

void run_batch(Allocator& allocator, unsigned stream) {
  std::array<void*, kBatch> blocks;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::size_t at = 0; at < kBatch; ++at) blocks[at] = allocator.allocate(size_of(at), stream);
  for (std::size_t at = 0; at < kBatch; ++at) allocator.deallocate(blocks[at], size_of(at), stream);
}

double run_round(Allocator& allocator, unsigned threads) {
  std::latch ready(threads);
  std::latch start(1);
  std::atomic<bool> stop = false;

  const auto work = [&](unsigned stream) {
    try {
      allocator.enter_thread();
      run_batch(allocator, stream);
    } catch (...) {
      ready.count_down();
      throw;
    }
    ready.count_down();
    start.wait();
    std::size_t calls = 0;
    for (; !stop.load(std::memory_order_relaxed); calls += 2 * kBatch) run_batch(allocator, stream);
    return std::pair(calls, Clock::now());
  };

  std::vector<std::future<std::pair<std::size_t, Clock::time_point>>> workers;
  try {
    for (unsigned stream = 0; stream < threads; ++stream) {
      workers.push_back(std::async(std::launch::async, work, stream));
    }
  } catch (...) {
    stop = true;
    start.count_down();
    throw;
  }
  ready.wait();
  const Clock::time_point begin = Clock::now();
  start.count_down();
  std::this_thread::sleep_for(kRoundLength);
  stop = true;

  std::size_t total = 0;
  Clock::time_point end = begin;
  for (auto& worker : workers) {
    const auto [calls, finished] = worker.get();
    total += calls;
    end = std::max(end, finished);
  }
  return static_cast<double>(total) /
         std::chrono::duration<double, std::micro>(end - begin).count();
}

double measure(const AllocatorLibrary& library, const Device& device, unsigned threads) {
  const std::vector<Stream> streams = make_streams(device, threads);
  const std::unique_ptr<Allocator> allocator = library.create({device, streams});
  std::array<double, kRounds> rates{};
  for (double& rate : rates) {
    rate = run_round(*allocator, threads);
    synchronize(streams);
  }
  std::ranges::sort(rates);
  return rates[kRounds / 2];
}

}  // namespace

Scaling measure_scaling(const AllocatorLibrary& library, const Device& device) {
  return {measure(library, device, 1), measure(library, device, kManyThreads)};
}

}  // namespace memlane::bench
