#include "fake_driver/control.hpp"

#include <pthread.h>

#include <ostream>
#include <utility>

#include "device/cuda/driver.hpp"
#include "fake_driver/address_space.hpp"
#include "fake_driver/call.hpp"
#include "fake_driver/scheduler.hpp"
#include "fake_driver/streams.hpp"

namespace memlane::testing::fake {
namespace {

struct Entered {
  Spared spared;
  std::lock_guard<std::mutex> guard{core().mutex};
};

Entered lock() { return {}; }

}  // namespace

void install() {
  // Handlers that are registered first prepare last, which is how the locks nest: the library
  // calls the driver while it holds its own.
  pthread_atfork([] { core().mutex.lock(); }, [] { core().mutex.unlock(); },
                 [] {
                   core().forked = core().started;
                   core().mutex.unlock();
                 });
  detail::cuda::substitute_driver(get_proc_address);
}

void reset() {
  const auto guard = lock();
  core().settings = {};
  core().failure = {};
  core().calls.clear();
  core().violations.clear();
  for (Gpu& gpu : core().gpus) {
    gpu.capacity = kDefaultCapacity;
    gpu.faulted = false;
  }
}

CUcontext green_context(int device) { return context_of(gpu_at(device), ContextKind::green); }

void set_capacity(int device, std::size_t bytes) {
  const auto guard = lock();
  gpu_at(device).capacity = bytes;
}

void set_free_memory(int device, std::size_t bytes) {
  const auto guard = lock();
  gpu_at(device).capacity = gpu_at(device).used + bytes;
}

void set_host_capacity(std::size_t bytes) {
  const auto guard = lock();
  core().settings.host_capacity = bytes;
}

void set_virtual_memory(bool supported) {
  const auto guard = lock();
  core().settings.virtual_memory = supported;
}

void set_peer_access(bool enabled) {
  const auto guard = lock();
  core().settings.peer_access = enabled;
}

void set_pageable_access(bool supported) {
  const auto guard = lock();
  if (core().started) return record_violation("set_pageable_access: the driver has started");
  core().settings.pageable_access = supported;
}

void set_connected(bool connected) {
  const auto guard = lock();
  core().settings.connected = connected;
}

void set_rdma_works(bool works) {
  const auto guard = lock();
  core().settings.rdma_works = works;
}

void set_integrated(std::size_t file_cache) {
  const auto guard = lock();
  core().settings.file_cache = file_cache;
}

void set_deinitialized(bool deinitialized) {
  const auto guard = lock();
  core().settings.deinitialized = deinitialized;
}

void set_lag(std::chrono::microseconds lag) {
  const auto guard = lock();
  core().settings.lag = lag;
}

void fail_call(std::string_view function, std::size_t k, CUresult result, std::size_t times) {
  const auto guard = lock();
  core().failure = {std::string(function), k - 1, times, result, false};
}

bool stop_failing() {
  const auto guard = lock();
  return std::exchange(core().failure, {}).fired;
}

void fault(int device) {
  const auto guard = lock();
  gpu_at(device).faulted = true;
}

std::ostream& operator<<(std::ostream& out, const Census& census) {
  return out << census.pages << " pages, " << census.mappings << " mappings, "
             << census.reservations << " reservations, " << census.chunks << " chunks, "
             << census.device_bytes << " device bytes, " << census.host_bytes << " host bytes, "
             << census.events << " events, " << census.streams << " streams";
}

Census census() {
  const auto guard = lock();
  const AddressSpace& space = address_space();
  Census result{.pages = space.pages.size(),
                .host_bytes = space.host_bytes,
                .events = live_events(),
                .streams = live_streams()};
  for (const auto& [address, mapping] : space.mappings) {
    ++(mapping.storage->origin() == Origin::page ? result.mappings : result.chunks);
  }
  for (const auto& [address, range] : space.ranges) result.reservations += range.is_chunk ? 0 : 1;
  for (const Gpu& gpu : core().gpus) result.device_bytes += gpu.used;
  return result;
}

std::size_t calls(std::string_view function) {
  const auto guard = lock();
  std::size_t total = 0;
  for (const auto& [name, count] : core().calls) {
    if (function.empty() || name == function) total += count;
  }
  return total;
}

std::map<std::string, std::size_t> calls_by_function() {
  const auto guard = lock();
  return {core().calls.begin(), core().calls.end()};
}

std::vector<Extent> physical_extents(const void* pointer, std::size_t bytes) {
  const auto guard = lock();
  std::vector<Extent> extents;
  for (const Piece& piece : translate({reinterpret_cast<CUdeviceptr>(pointer), bytes}, nullptr)) {
    extents.push_back({piece.storage->id(), piece.offset, piece.bytes});
  }
  return extents;
}

std::optional<Extent> physical_identity(const void* pointer) {
  const std::vector<Extent> extents = physical_extents(pointer, 1);
  if (extents.empty()) return std::nullopt;
  return extents.front();
}

void finish_work() {
  const auto guard = lock();
  if (core().forked) return;
  for (const Gpu& gpu : core().gpus) {
    for (const auto kind : {ContextKind::primary, ContextKind::created}) wait_for_device(gpu, kind);
  }
}

std::vector<std::string> take_violations() {
  const auto guard = lock();
  return std::exchange(core().violations, {});
}

}  // namespace memlane::testing::fake
