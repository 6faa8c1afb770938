// memlane as PyTorch's `CUDAAllocator`.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "blocks.hpp"
#include "statistics.hpp"
#include "storage_watch.hpp"

namespace memlane::torch_plugin {
namespace {

using c10::DeviceIndex;
using c10::MempoolId_t;

/// `native_` is PyTorch's own allocator. It keeps the private pools, and all that is asked for
/// while caching is off. `releases::DeviceInterface` completes this class.
class Allocator : public caching::CUDAAllocator {
 public:
  explicit Allocator(CUDAAllocator& replaced)
      : native_(replaced), blocks_(Blocks::install(replaced)) {}

  std::string name() override { return "memlane"; }
  void init(int device_count) override {
    native_.init(device_count);
    if (device_count_.exchange(device_count) != 0) return;
    if (c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true) is_caching_ = false;
    PrivatePools::native_deleter = native_.raw_deleter();
    native_.attachAllocatorTraceTracker([](const caching::TraceEntry& event) {
      if (Gpu* gpu = Gpu::opened(event.device_)) gpu->pools.note(event);
    });
  }
  bool initialized() override { return device_count_.load(std::memory_order_relaxed) != 0; }

  // Blocks.

  c10::DataPtr allocate(std::size_t bytes) override {
    if (!isEnabled()) return native_.allocate(bytes);
    // Asking the runtime for the current device takes as long as a whole allocation.
    const bool is_alone = device_count_.load(std::memory_order_relaxed) == 1;
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(is_alone ? 0 : -1);
    return Blocks::owning(allocate_on(bytes, stream.device_index(), stream), stream.device_index());
  }
  void* raw_alloc(std::size_t bytes) override {
    return raw_alloc_with_stream(bytes, c10::cuda::getCurrentCUDAStream());
  }
  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    if (!isEnabled()) return native_.raw_alloc_with_stream(bytes, stream);
    return allocate_on(bytes, c10::cuda::getCurrentCUDAStream().device_index(), stream);
  }
  void raw_delete(void* pointer) override {
    const auto has_it = [&](Gpu& gpu) { return gpu.allocator.find(pointer).has_value(); };
    const bool is_uncached = !isEnabled() && Gpu::find(has_it) == nullptr;
    is_uncached ? native_.raw_delete(pointer) : Blocks::deallocate(pointer);
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override {
    return isEnabled() ? &Blocks::deallocate : native_.raw_deleter();
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    // A lazy clone is copy-on-write.
    const bool is_ours = data.get_deleter() == &Blocks::deallocate;
    if (data.get() == nullptr || !(is_ours || is_copy_on_write(data))) return;
    const auto is_in_pool = [&](Gpu& gpu) {
      return gpu.allocator.record_stream(data.get(), stream_ref(stream));
    };
    if (Gpu::find(is_in_pool) != nullptr || !is_ours) return;
    // It passes over a block with any deleter but its own.
    c10::DataPtr lent(data.get(), data.get(), PrivatePools::native_deleter, data.device());
    const auto let_go = c10::make_scope_exit([&] { lent.release_context(); });
    native_.recordStream(lent, stream);
  }

  void* getBaseAllocation(void* pointer, std::size_t* size) override {
    std::optional<BlockInfo> block;
    Gpu::find([&](Gpu& gpu) { return (block = gpu.allocator.find(pointer)).has_value(); });
    if (!block) return native_.getBaseAllocation(pointer, size);
    if (size != nullptr) *size = block->size;
    return pointer;
  }

  // What is cached, and how much may be.

  void emptyCache(MempoolId_t pool) override {
    Gpu::for_each_opened([](Gpu& gpu) { gpu.pools.free_set_aside(); });
    native_.emptyCache(pool);
    if (pool != MempoolId_t{}) return;
    Gpu::for_each_opened([&](Gpu& gpu) {
      if (gpu.activations) gpu.activations->parking.release_dropped();
      do {
        gpu.pools.has_routes() ? void(gpu.allocator.pool().trim()) : gpu.allocator.release_cached();
      } while (gpu.streaming && gpu.streaming->release_unused_ring());
      if (blocks_.history.is_on()) blocks_.history.note_release(gpu);
      blocks_.registrars.note_changes(gpu);
    });
  }
  void enable(bool is_on) override {
    native_.enable(is_on);
    is_caching_ = is_on;
  }
  [[nodiscard]] bool isEnabled() const override {
    return is_caching_.load(std::memory_order_relaxed);
  }
  double getMemoryFraction(DeviceIndex gpu) override { return on(gpu).allocator.fraction(); }
  void setMemoryFraction(double fraction, DeviceIndex gpu) override {
    on(gpu).allocator.set_fraction(fraction);
  }

  /// Idle pages can be brought together, so all of them count towards the largest block.
  void cacheInfo(DeviceIndex gpu, std::size_t* largest) override {
    const framework::Allocator& allocator = on(gpu).allocator;
    const auto memory = allocator.pool().device().mem_info();
    const framework::Stats stats = allocator.stats();
    const std::size_t room = std::min(memory.free, allocator.room().value_or(memory.free));
    const auto quota =
        static_cast<std::size_t>(static_cast<double>(memory.total) * allocator.fraction());
    const std::size_t in_quota = quota - std::min(quota, stats.all.bytes.current);
    *largest = std::max(*largest, std::min(room + stats.idle_bytes, in_quota));
  }

  // Private pools.

  void releasePool(DeviceIndex gpu, MempoolId_t pool) override { on(gpu).pools.release(pool); }
  int getPoolUseCount(DeviceIndex gpu, MempoolId_t pool) override {
    return native_.getPoolUseCount(gpu, pool);
  }
  void beginAllocateToPool(DeviceIndex gpu, MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override {
    on(gpu).pools.begin_route(pool, filter);
  }
  void endAllocateToPool(DeviceIndex gpu, MempoolId_t pool) override {
    on(gpu).pools.end_route(pool);
  }

  bool checkPoolLiveAllocations(DeviceIndex gpu, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override {
    on(gpu).pools.free_set_aside();
    return native_.checkPoolLiveAllocations(gpu, pool, expected);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex gpu,
                                                              MempoolId_t pool) override {
    on(gpu).pools.free_set_aside();
    return native_.getCheckpointState(gpu, pool);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex gpu, std::shared_ptr<caching::AllocatorState> state) override {
    on(gpu).pools.free_set_aside();
    caching::CheckpointDelta delta = native_.setCheckpointPoolState(gpu, std::move(state));
    for (c10::DataPtr& block : delta.dataptrs_allocd) {
      block = Blocks::owning(block.release_context(), gpu);
    }
    on(gpu).pools.count();
    return delta;
  }

  // Statistics and history.

  caching::DeviceStats getDeviceStats(DeviceIndex index) override {
    Gpu* gpu = opened(index);
    return gpu != nullptr ? device_stats(*gpu, native_) : native_.getDeviceStats(index);
  }
  void resetAccumulatedStats(DeviceIndex index) override {
    if (Gpu* gpu = opened(index)) gpu->allocator.reset_totals();
    native_.resetAccumulatedStats(index);
  }
  void resetPeakStats(DeviceIndex index) override {
    if (Gpu* gpu = opened(index)) gpu->allocator.reset_peaks();
    native_.resetPeakStats(index);
  }

  bool isHistoryEnabled() override { return blocks_.history.is_on(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& notes) override {
    native_.recordAnnotation(notes);
  }
  void pushCompileContext(std::string& context) override {
    History::compile_contexts.push_back(context);
    native_.pushCompileContext(context);
  }
  void popCompileContext() override {
    if (!History::compile_contexts.empty()) History::compile_contexts.pop_back();
    native_.popCompileContext();
  }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    blocks_.add_observer(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    blocks_.registrars.add(tracker, __builtin_return_address(0));
    native_.attachAllocatorTraceTracker(std::move(tracker));
  }

  // Other GPUs and processes.

  void enablePeerAccess(DeviceIndex gpu, DeviceIndex reached) override {
    native_.enablePeerAccess(gpu, reached);
    Device::cuda(gpu).enable_peer_access(Device::cuda(reached));
  }

  cudaError_t memcpyAsync(void* to, int to_gpu, const void* from, int from_gpu, std::size_t bytes,
                          cudaStream_t stream, bool has_peer_access) override {
    if (has_peer_access || to_gpu == from_gpu) {
      return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
    }
    return cudaMemcpyPeerAsync(to, to_gpu, from, from_gpu, bytes, stream);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice,
                                   c10::cuda::getCurrentCUDAStream()));
  }

  caching::ShareableHandle shareIpcHandle(void* pointer) override {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    std::optional<framework::AddressRange> lent;
    const Gpu* owner = Gpu::find([&](Gpu& gpu) {
      const std::optional<BlockInfo> block = gpu.allocator.find(pointer);
      lent = block ? framework::AddressRange{address, address + block->size}
                   : gpu.pools.pausable().find(pointer);
      return lent.has_value();
    });
    if (!lent) return native_.shareIpcHandle(pointer);
    caching::ShareableHandle handle =
        blocks_.loans.lend(reinterpret_cast<void*>(lent->begin), lent->end - lent->begin,
                           owner->allocator.pool().device());
    handle.offset += static_cast<std::ptrdiff_t>(address - lent->begin);
    return handle;
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return Loans::open(std::move(handle), native_);
  }

 protected:
  caching::SnapshotInfo take_snapshot(MempoolId_t pool, bool include_traces) {
    caching::SnapshotInfo snapshot = releases::snapshot(native_, pool, include_traces);
    // The driver knows nothing at these addresses for now.
    std::erase_if(snapshot.segments, [](const caching::SegmentInfo& segment) {
      return framework::PausableSegments::is_paused({segment.address, segment.address + 1});
    });
    if (pool != MempoolId_t{}) return snapshot;
    Gpu::for_each_opened([&](Gpu& gpu) {
      blocks_.history.add_to(snapshot, gpu, include_traces);
      if (blocks_.registrars.any()) blocks_.registrars.note_shown(gpu);
    });
    return snapshot;
  }

  static std::string& user_metadata() { return History::user_metadata; }

  /// False if the block is not in the pool.
  bool annotate(History::Action action, const void* pointer, const std::string& note) {
    return Gpu::find([&](Gpu& gpu) {
             const std::optional<BlockInfo> block = gpu.allocator.find(const_cast<void*>(pointer));
             if (block) blocks_.history.note_annotation(action, gpu, *block, note);
             return block.has_value();
           }) != nullptr;
  }

  /// `place` takes the free block at `address` from PyTorch's own allocator.
  template <typename Place>
  c10::DataPtr place_natively(void* address, Place place) {
    const auto begin = reinterpret_cast<std::uintptr_t>(address);
    TORCH_CHECK(!framework::PausableSegments::is_paused({begin, begin + 1}), "the memory at ",
                address, " is paused");
    Gpu& gpu = on(c10::cuda::current_device());
    gpu.pools.free_set_aside();
    c10::DataPtr block = place();
    gpu.pools.count();
    return Blocks::owning(block.release_context(), gpu.index);
  }

  Gpu& on(DeviceIndex gpu) {
    require_gpu(gpu);
    return blocks_.on(gpu);
  }

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  CUDAAllocator& native_;
  Blocks& blocks_;
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  void* allocate_on(std::size_t bytes, DeviceIndex gpu, cudaStream_t stream) {
    TORCH_CHECK(initialized(), "the allocator is used before PyTorch has started CUDA");
    return blocks_.allocate(bytes, gpu, stream);
  }

  void require_gpu(DeviceIndex gpu) const {
    TORCH_CHECK(gpu >= 0 && gpu < device_count_.load(), "Invalid device argument ",
                static_cast<int>(gpu), ": did you call init?");
  }
  [[nodiscard]] Gpu* opened(DeviceIndex gpu) const {
    require_gpu(gpu);
    return Gpu::opened(gpu);
  }

  std::atomic<int> device_count_{0};
  std::atomic<bool> is_caching_{true};
};

}  // namespace
}  // namespace memlane::torch_plugin

extern "C" const char* memlane_install_allocator() {
  using namespace memlane::torch_plugin;  // NOLINT(google-build-using-namespace)
  return failure_of([] {
    TORCH_CHECK(!caching::get()->initialized(), "PyTorch has already started CUDA");
    TORCH_CHECK(caching::get()->name() == "native", "PyTorch has been given another allocator, ",
                caching::get()->name());
    // PyTorch reads its settings at their first use, and checks them against the allocator's name.
    static_cast<void>(caching::CUDAAllocatorConfig::instance());
    auto* ours = new releases::DeviceInterface<Allocator>(*caching::get());
    caching::allocator.store(ours);
    c10::SetAllocator(c10::kCUDA, ours);
    ScopeInState::install();
  });
}
