// Allocating and freeing, with all that PyTorch reports along the way.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <memlane/error.hpp>

#include "gpu.hpp"
#include "history.hpp"
#include "registrars.hpp"
#include "scopes.hpp"

namespace memlane::torch_plugin {

using framework::BlockInfo;

class Blocks {
 public:
  /// Never destroyed: tensors may be freed at any point of the process's exit.
  static Blocks& install(caching::CUDAAllocator& native) {
    return *(instance = new Blocks(native));
  }

  [[nodiscard]] Gpu& on(c10::DeviceIndex gpu) {
    Gpu* known = Gpu::opened(gpu);
    return known != nullptr ? *known : Gpu::open(gpu, native, loans);
  }

  /// The GPU is the current one.
  [[nodiscard]] void* allocate(std::size_t bytes, c10::DeviceIndex index, cudaStream_t stream) {
    if (bytes == 0) return nullptr;
    if (stream != nullptr) {
      // Made after PyTorch's table of current streams, and so destroyed before it.
      static thread_local const Witness witness;
    }
    Gpu& gpu = on(index);
    const detail::CarriedScope scope;
    if (gpu.pools.takes(stream) || registrars.any()) [[unlikely]] {
      return allocate_natively(gpu, bytes, stream);
    }
    try {
      return allocate_in_pool(gpu, bytes, stream);
    } catch (const OutOfMemory& error) {
      return allocate_when_short(gpu, bytes, stream, error.what());
    }
  }

  /// The deleter of every tensor's storage.
  static void deallocate(void* pointer) {
    if (pointer == nullptr) return;
    Blocks& self = *instance;
    if (Gpu::find([&](Gpu& gpu) { return self.free_in_pool(gpu, pointer); }) != nullptr) return;
    PrivatePools::native_deleter(pointer);
    Gpu::for_each_opened([](Gpu& gpu) { gpu.pools.count(); });
  }

  /// For what `allocate` gives, or PyTorch's own allocator.
  [[nodiscard]] static c10::DataPtr owning(void* pointer, c10::DeviceIndex gpu) {
    return {pointer, pointer, &deallocate, c10::Device(c10::kCUDA, gpu)};
  }
  /// Makes a block of the pool a storage's, as if it had just been allocated for that.
  [[nodiscard]] static c10::DataPtr adopt(Gpu& gpu, const BlockInfo& block) {
    return owning(instance->announce(gpu, block), gpu.index);
  }

  void add_observer(caching::OutOfMemoryObserver observer) {
    const std::lock_guard guard(observers_mutex_);
    observers_.push_back(std::move(observer));
  }

  caching::CUDAAllocator& native;
  History history;
  Loans loans;
  Registrars registrars;

 private:
  /// Says that this thread has allocated on a stream that could be captured, so that its frees ask
  /// for the current one. Tensors can be freed while it ends, when its current streams are gone.
  struct Witness {
    Witness() noexcept { has_streams = true; }
    ~Witness() { has_streams = false; }
    static inline thread_local bool has_streams = false;
  };

  explicit Blocks(caching::CUDAAllocator& replaced) : native(replaced) {}

  void* allocate_in_pool(Gpu& gpu, std::size_t bytes, cudaStream_t stream) {
    return announce(gpu, gpu.allocator.allocate(bytes, stream));
  }

  void* announce(Gpu& gpu, const BlockInfo& block) {
    if (history.is_on()) history.note_allocation(gpu, block);
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, block.address);
    }
    profile(gpu, block, 1);
    return reinterpret_cast<void*>(block.address);
  }

  void* allocate_when_short(Gpu& gpu, std::size_t bytes, cudaStream_t stream, std::string cause) {
    try {
      if (ask_for_memory()) return allocate_in_pool(gpu, bytes, stream);
    } catch (const OutOfMemory& again) {
      cause = again.what();
    }
    void* lent = gpu.pools.has_lenders() ? gpu.pools.try_allocate(bytes, stream) : nullptr;
    if (lent == nullptr) fail(gpu, bytes, stream, cause);
    return lent;
  }

  void* allocate_natively(Gpu& gpu, std::size_t bytes, cudaStream_t stream) {
    void* block = nullptr;
    const auto attempt = [&] {
      registrars.note_changes(gpu);
      return (block = gpu.pools.try_allocate(bytes, stream)) != nullptr;
    };
    if (attempt() || gpu.allocator.reclaim(bytes, attempt)) return block;
    const std::optional<std::size_t> limit = gpu.allocator.limit();
    fail(gpu, bytes, stream,
         "a graph's pool or a MemPool could not grow, with " +
             (limit ? "a limit of " + c10::CachingAllocator::format_size(*limit) : "no limit"));
  }

  bool free_in_pool(Gpu& gpu, void* pointer) {
    const auto* sanitizer = c10::impl::GPUTrace::get_trace();
    // Both hear of it first, before another thread can be given the address.
    if (history.is_on() || sanitizer != nullptr) [[unlikely]] {
      const std::optional<BlockInfo> live = gpu.allocator.find(pointer);
      if (live && history.is_on()) history.note_free(gpu, *live);
      if (live && sanitizer != nullptr) {
        (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, live->address);
      }
    }
    if (loans.any() && gpu.allocator.find(pointer)) loans.end(pointer);
    // A graph of PyTorch's own keeps only what is in its pool.
    const bool may_be_captured = Witness::has_streams && !gpu.pools.has_routes();
    const std::optional<BlockInfo> block = gpu.allocator.deallocate(
        pointer, may_be_captured ? stream_ref(c10::cuda::getCurrentCUDAStream(gpu.index))
                                 : framework::StreamRef{gpu.index});
    if (block && block->size != 0) profile(gpu, *block, -1);
    return block.has_value();
  }

  static void profile(const Gpu& gpu, const BlockInfo& block, int sign) {
    if (!c10::memoryProfilingEnabled()) return;
    const framework::Stats stats = gpu.allocator.stats();
    c10::reportMemoryUsageToProfiler(
        reinterpret_cast<void*>(block.address), sign * static_cast<std::int64_t>(block.size),
        stats.all.bytes.current, stats.reserved_bytes.current, gpu.device());
  }

  /// True if one of the callbacks that are registered with PyTorch freed something.
  static bool ask_for_memory() {
    bool has_freed = false;
    for (const auto& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
      has_freed = c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute() || has_freed;
    }
    return has_freed;
  }

  [[noreturn]] void fail(Gpu& gpu, std::size_t bytes, cudaStream_t stream,
                         const std::string& cause) {
    gpu.allocator.note_failure();
    const framework::Stats stats = gpu.allocator.stats();
    const MemInfo device = gpu.allocator.pool().device().mem_info();
    const std::optional<std::size_t> limit = gpu.allocator.limit();
    if (history.is_on()) history.note_failure(gpu, stream, bytes, device.free);
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(bytes), stats.all.bytes.current,
                                     stats.reserved_bytes.current, gpu.device());
    std::unique_lock lock(observers_mutex_);
    const std::vector<caching::OutOfMemoryObserver> observers = observers_;
    lock.unlock();
    for (const auto& observer : observers) {
      observer(gpu.index, bytes, limit.value_or(device.total), device.free);
    }
    // Libraries that search for a batch size know this failure by its first words.
    using c10::CachingAllocator::format_size;
    constexpr std::size_t kExabyte = std::size_t{1} << 60;
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                     bytes < kExabyte ? format_size(bytes) : "more than 1EB memory", ". GPU ",
                     static_cast<int>(gpu.index), " has a total capacity of ",
                     format_size(device.total), " of which ", format_size(device.free),
                     " is free, and PyTorch's tensors hold ", format_size(stats.all.bytes.current),
                     ". memlane: ", cause);
  }

  static inline Blocks* instance = nullptr;
  std::mutex observers_mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace memlane::torch_plugin
