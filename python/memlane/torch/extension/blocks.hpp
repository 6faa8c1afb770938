// Allocating and freeing, with all that PyTorch reports along the way.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <array>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <memlane/error.hpp>

#include "bridge.hpp"
#include "history.hpp"
#include "loans.hpp"
#include "scopes.hpp"

namespace memlane::torch_plugin {

using framework::BlockInfo;
using framework::GpuAllocator;

class Blocks {
 public:
  /// Never destroyed: tensors may be freed at any point of the process's exit.
  [[nodiscard]] static Blocks& instance() {
    static auto* const blocks = new Blocks;
    return *blocks;
  }

  /// Opens the GPU if this is its first use.
  [[nodiscard]] GpuAllocator& on(int gpu) {
    TORCH_CHECK(gpu >= 0 && gpu < kMostGpus, "invalid device index ", gpu);
    GpuAllocator& allocator = GpuAllocator::of(gpu);
    std::call_once(prepared_[static_cast<std::size_t>(gpu)], [&] {
      allocator.set_observer([this, gpu](const framework::SegmentInfo& segment, bool is_new) {
        history.note_segment(gpu, segment, is_new);
      });
      const double fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
      if (fraction < 1) allocator.set_fraction(fraction);
      allocator.set_caching(is_caching);
    });
    return allocator;
  }

  [[nodiscard]] void* allocate(std::size_t bytes, framework::StreamRef stream) {
    if (bytes == 0) return nullptr;
    // Made after PyTorch's table of current streams, and so destroyed before it.
    static thread_local const Witness witness;
    GpuAllocator& allocator = on(stream.gpu);
    const detail::CarriedScope scope;
    BlockInfo block;
    try {
      block = allocator.allocate(bytes, stream);
    } catch (const OutOfMemory& error) {
      if (!ask_for_memory()) fail(bytes, stream, error);
      try {
        block = allocator.allocate(bytes, stream);
      } catch (const OutOfMemory& again) {
        fail(bytes, stream, again);
      }
    }
    if (history.is_on())
      history.note_allocation(stream.gpu, block, allocator.stats().reserved_bytes.current);
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, block.address);
    }
    profile(allocator, block, 1);
    return reinterpret_cast<void*>(block.address);
  }

  /// The deleter of every tensor's storage.
  static void deallocate(void* pointer) {
    if (pointer == nullptr) return;
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
    }
    instance().loans.end(pointer);
    History& history = instance().history;
    const GpuAllocator* owner = GpuAllocator::find_owner([&](GpuAllocator& each) {
      // The entry comes first, before another thread can be given the address.
      if (const auto live = history.is_on() ? each.find(pointer) : std::nullopt) {
        history.note_free(each.pool().device().index(), *live);
      }
      const std::optional<BlockInfo> block = each.deallocate(pointer, current_stream(each));
      if (block && block->size != 0) profile(each, *block, -1);
      return block.has_value();
    });
    TORCH_CHECK(owner != nullptr, "invalid device pointer: ", pointer);
  }

  void add_observer(caching::OutOfMemoryObserver observer) {
    const std::lock_guard guard(observers_mutex_);
    observers_.push_back(std::move(observer));
  }

  History history;
  Loans loans;
  std::atomic<bool> is_caching{true};

 private:
  static constexpr int kMostGpus = std::numeric_limits<c10::DeviceIndex>::max();

  /// Tensors can be freed while their thread ends, when its current streams are gone.
  struct Witness {
    Witness() noexcept { has_streams = true; }
    ~Witness() { has_streams = false; }
    static inline thread_local bool has_streams = false;
  };

  static framework::StreamRef current_stream(const GpuAllocator& allocator) {
    const c10::DeviceIndex gpu = device_of(allocator).index();
    return Witness::has_streams ? stream_ref(c10::cuda::getCurrentCUDAStream(gpu))
                                : framework::StreamRef{gpu};
  }

  static c10::Device device_of(const GpuAllocator& allocator) {
    return {c10::kCUDA, static_cast<c10::DeviceIndex>(allocator.pool().device().index())};
  }

  static void profile(const GpuAllocator& allocator, const BlockInfo& block, int sign) {
    if (!c10::memoryProfilingEnabled()) return;
    const framework::Stats stats = allocator.stats();
    c10::reportMemoryUsageToProfiler(
        reinterpret_cast<void*>(block.address), sign * static_cast<std::int64_t>(block.size),
        stats.all.bytes.current, stats.reserved_bytes.current, device_of(allocator));
  }

  /// True if one of the callbacks that are registered with PyTorch freed something.
  static bool ask_for_memory() {
    bool has_freed = false;
    for (const auto& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
      has_freed = c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute() || has_freed;
    }
    return has_freed;
  }

  [[noreturn]] void fail(std::size_t bytes, framework::StreamRef stream, const OutOfMemory& error) {
    const GpuAllocator& allocator = on(stream.gpu);
    const framework::Stats stats = allocator.stats();
    const MemInfo device = allocator.pool().device().mem_info();
    const std::optional<std::size_t> limit = allocator.pool().limit();
    if (history.is_on()) history.note_failure(stream, bytes, device.free);
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(bytes), stats.all.bytes.current,
                                     stats.reserved_bytes.current, device_of(allocator));
    std::unique_lock lock(observers_mutex_);
    const std::vector<caching::OutOfMemoryObserver> observers = observers_;
    lock.unlock();
    for (const auto& observer : observers) {
      observer(stream.gpu, bytes, limit.value_or(device.total), device.free);
    }
    // Libraries that search for a batch size know this failure by its first words.
    using c10::CachingAllocator::format_size;
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                     format_size(bytes), ". GPU ", stream.gpu, " has a total capacity of ",
                     format_size(device.total), ", and PyTorch's tensors hold ",
                     format_size(stats.all.bytes.current), ". memlane: ", error.what());
  }

  std::array<std::once_flag, kMostGpus> prepared_;
  std::mutex observers_mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace memlane::torch_plugin
