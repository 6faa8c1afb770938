// memlane's pinned pool behind `pin_memory()`.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <atomic>
#include <cstring>
#include <utility>

#include <memlane/error.hpp>

#include "bridge.hpp"

namespace memlane::torch_plugin {
namespace {

framework::PinnedAllocator& blocks() {
  static auto* const allocator = new framework::PinnedAllocator;
  return *allocator;
}

void deallocate(void* pointer) { blocks().deallocate(pointer); }

void add(c10::CachingAllocator::Stat& sum, const framework::Gauge& gauge) noexcept {
  const c10::CachingAllocator::Stat more = to_stat(gauge);
  sum.current += more.current;
  sum.peak += more.peak;
  sum.allocated += more.allocated;
  sum.freed += more.freed;
}

/// PyTorch's own allocator stays behind this one, and serves the private pools of graphs.
class Pinned final : public at::HostAllocator {
 public:
  explicit Pinned(at::HostAllocator& replaced) noexcept : replaced_(replaced) {}

  at::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0 || routes_.load() != 0) return replaced_.allocate(bytes);
    // Any context can pin, and making one more would cost its GPU hundreds of MiB.
    const auto in_use = c10::cuda::getDeviceIndexWithPrimaryContext();
    try {
      void* pointer = blocks().allocate(bytes, in_use ? *in_use : c10::cuda::current_device());
      return {pointer, pointer, &deallocate, at::kCPU};
    } catch (const OutOfMemory& error) {
      TORCH_CHECK_WITH(OutOfMemoryError, false, "Out of pinned memory. memlane: ", error.what());
    }
  }

  bool record_event(void* pointer, void* context, c10::Stream stream) override {
    return blocks().record_stream(pointer, stream_ref(c10::cuda::CUDAStream(stream))) ||
           replaced_.record_event(pointer, context, stream);
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  void empty_cache() override {
    blocks().release_cached();
    replaced_.empty_cache();
  }

  at::HostStats get_stats() override {
    at::HostStats stats = replaced_.get_stats();
    const framework::PinnedAllocator::Stats ours = blocks().stats();
    add(stats.active_requests, ours.live.blocks);
    add(stats.active_bytes, ours.live.bytes);
    add(stats.allocations, ours.live.blocks);
    add(stats.allocated_bytes, ours.reserved_bytes);
    return stats;
  }
  void reset_accumulated_stats() override {
    blocks().reset_totals();
    replaced_.reset_accumulated_stats();
  }
  void reset_peak_stats() override {
    blocks().reset_peaks();
    replaced_.reset_peak_stats();
  }

  void begin_allocate_to_pool(c10::MempoolId_t pool,
                              std::function<bool(c10::Stream)> filter) override {
    replaced_.begin_allocate_to_pool(pool, std::move(filter));
    ++routes_;
  }
  void end_allocate_to_pool(c10::MempoolId_t pool) override {
    replaced_.end_allocate_to_pool(pool);
    --routes_;
  }
  void release_pool(c10::MempoolId_t pool) override { replaced_.release_pool(pool); }

#if MEMLANE_TORCH_IS_AT_LEAST(16)
  void create_pool(c10::MempoolId_t pool) override { replaced_.create_pool(pool); }
  bool retain_pool(c10::MempoolId_t pool) override { return replaced_.retain_pool(pool); }
  bool is_host_mem_pool(c10::MempoolId_t pool) override { return replaced_.is_host_mem_pool(pool); }
  int get_pool_use_count(c10::MempoolId_t pool) override {
    return replaced_.get_pool_use_count(pool);
  }
  void begin_allocate_current_thread_to_pool(c10::MempoolId_t pool) override {
    replaced_.begin_allocate_current_thread_to_pool(pool);
    ++routes_;
  }
  void end_allocate_current_thread_to_pool(c10::MempoolId_t pool) override {
    replaced_.end_allocate_current_thread_to_pool(pool);
    --routes_;
  }
#endif

 private:
  at::HostAllocator& replaced_;
  std::atomic<int> routes_{0};
};

}  // namespace
}  // namespace memlane::torch_plugin

extern "C" const char* memlane_install_pinned() {
  using memlane::torch_plugin::Pinned;
  return memlane::torch_plugin::failure_of([] {
    static_cast<void>(memlane::torch_plugin::blocks());
    at::setHostAllocator(at::kCUDA, new Pinned(*at::getHostAllocator(at::kCUDA)), 1);
  });
}
