// memlane as PyTorch's `CUDAAllocator`.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "blocks.hpp"

namespace memlane::torch_plugin {
namespace {

using c10::DeviceIndex;
using c10::MempoolId_t;

struct Checkpoint final : caching::AllocatorState {
  MempoolId_t pool;
  std::vector<BlockInfo> blocks;
};

c10::DataPtr owning(void* pointer, DeviceIndex gpu) {
  return {pointer, pointer, &Blocks::deallocate, c10::Device(c10::kCUDA, gpu)};
}

c10::CachingAllocator::StatArray by_size(const framework::Stats& stats,
                                         framework::Gauge framework::Usage::*gauge) {
  return {to_stat(stats.all.*gauge), to_stat(stats.small.*gauge), to_stat(stats.large.*gauge)};
}

class Allocator final : public caching::CUDAAllocator {
 public:
  explicit Allocator(CUDAAllocator& replaced) : replaced_(replaced) {}

  std::string name() override { return "memlane"; }
  void init(int device_count) override {
    replaced_.init(device_count);  // It opens the tensors that processes without memlane send.
    device_count_.store(device_count);
  }
  bool initialized() override { return device_count_.load() != 0; }

  // Blocks.

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    return owning(allocate_on(bytes, stream_ref(stream)), stream.device_index());
  }
  void* raw_alloc(std::size_t bytes) override {
    return allocate_on(bytes, stream_ref(c10::cuda::getCurrentCUDAStream()));
  }
  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    const framework::StreamRef current = stream_ref(c10::cuda::getCurrentCUDAStream());
    return allocate_on(bytes,
                       {current.gpu, stream, current.handle == stream && current.is_lasting});
  }
  void raw_delete(void* pointer) override { Blocks::deallocate(pointer); }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &Blocks::deallocate; }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (data.get() == nullptr || data.get_deleter() != &Blocks::deallocate) return;
    GpuAllocator::find_owner(
        [&](GpuAllocator& each) { return each.record_stream(data.get(), stream_ref(stream)); });
  }

  void* getBaseAllocation(void* pointer, std::size_t* size) override {
    std::optional<BlockInfo> block;
    GpuAllocator::find_owner([&](auto& each) { return (block = each.find(pointer)).has_value(); });
    TORCH_CHECK(block, "invalid device pointer: ", pointer);
    if (size != nullptr) *size = block->size;
    return pointer;
  }

  // What is cached, and how much may be.

  void emptyCache(MempoolId_t pool) override {
    for_each_opened([&](GpuAllocator& each) { each.release_cached(pool); });
  }
  void enable(bool is_on) override {
    blocks_.is_caching.store(is_on);
    for_each_opened([&](GpuAllocator& each) { each.set_caching(is_on); });
  }
  [[nodiscard]] bool isEnabled() const override { return blocks_.is_caching.load(); }
  double getMemoryFraction(DeviceIndex gpu) override { return on(gpu).fraction(); }
  void setMemoryFraction(double fraction, DeviceIndex gpu) override {
    on(gpu).set_fraction(fraction);
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex /*gpu*/) override {
    return {};
  }

  /// Idle pages can be brought together, so all of them count towards the largest block.
  void cacheInfo(DeviceIndex gpu, std::size_t* largest) override {
    const Pool& pool = on(gpu).pool();
    const PoolStats stats = pool.stats();
    std::size_t most = stats.reserved_bytes + pool.device().mem_info().free;
    most = std::min(most, pool.limit().value_or(most));
    *largest = std::max(*largest, most - std::min(most, stats.live_bytes));
  }

  // Private pools.

  void createOrIncrefPool(DeviceIndex gpu, MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> source) override {
    if (!source) return on(gpu).retain_pool(pool);
    on(gpu).retain_pool(pool, {[source](std::size_t bytes) { return source->raw_alloc(bytes); },
                               [source, gpu](void* pointer) {
                                 const c10::cuda::CUDAGuard guard(gpu);
                                 source->raw_delete(pointer);
                               }});
  }
  void releasePool(DeviceIndex gpu, MempoolId_t pool) override { on(gpu).release_pool(pool); }
  int getPoolUseCount(DeviceIndex gpu, MempoolId_t pool) override {
    return on(gpu).pool_users(pool);
  }
  void setUseOnOOM(DeviceIndex gpu, MempoolId_t pool, bool lends) override {
    on(gpu).set_lends(pool, lends);
  }
  void setNoSplit(DeviceIndex gpu, MempoolId_t pool) override { on(gpu).set_unsplit(pool); }
  void beginAllocateToPool(DeviceIndex gpu, MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override {
    on(gpu).begin_route(pool, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex gpu, MempoolId_t pool) override { on(gpu).end_route(pool); }

  bool checkPoolLiveAllocations(DeviceIndex gpu, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override {
    const std::vector<BlockInfo> live = on(gpu).live_blocks(pool);
    return live.size() == expected.size() && std::ranges::all_of(live, [&](const BlockInfo& block) {
             return expected.contains(reinterpret_cast<void*>(block.address));
           });
  }

  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex gpu,
                                                              MempoolId_t pool) override {
    TORCH_CHECK(on(gpu).pool_users(pool) != 0, "there is no such private pool to checkpoint");
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = pool;
    checkpoint->blocks = on(gpu).live_blocks(pool);
    return checkpoint;
  }

  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex gpu, std::shared_ptr<caching::AllocatorState> state) override {
    const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "the checkpoint was not made by memlane");
    caching::CheckpointDelta delta;
    History& history = blocks_.history;
    for (const BlockInfo& block : on(gpu).restore(checkpoint->pool, checkpoint->blocks)) {
      delta.ptrs_freed.push_back(reinterpret_cast<void*>(block.address));
      blocks_.loans.end(delta.ptrs_freed.back());
      if (history.is_on()) history.note_free(gpu, block);
    }
    for (const BlockInfo& block : checkpoint->blocks) {
      // PyTorch gives these blocks to their tensors by address, and then drops the delta.
      auto* pointer = reinterpret_cast<void*>(block.address);
      delta.dataptrs_allocd.push_back(owning(pointer, gpu));
      if (history.is_on()) history.note_allocation(gpu, block, 0);
    }
    return delta;
  }

  // Statistics and history.

  caching::DeviceStats getDeviceStats(DeviceIndex gpu) override {
    const GpuAllocator* allocator = opened(gpu);
    const framework::Stats ours = allocator != nullptr ? allocator->stats() : framework::Stats{};
    caching::DeviceStats stats;
    stats.allocation = stats.active = by_size(ours, &framework::Usage::blocks);
    stats.allocated_bytes = stats.active_bytes = by_size(ours, &framework::Usage::bytes);
    stats.requested_bytes = by_size(ours, &framework::Usage::requested_bytes);
    stats.reserved_bytes = {to_stat(ours.reserved_bytes), {}, to_stat(ours.reserved_bytes)};
    stats.num_alloc_retries = static_cast<std::int64_t>(ours.retries);
    stats.num_ooms = static_cast<std::int64_t>(ours.failures);
    stats.num_sync_all_streams = static_cast<std::int64_t>(ours.device_waits);
    stats.max_split_size = -1;
    return stats;
  }
  void resetAccumulatedStats(DeviceIndex gpu) override {
    if (GpuAllocator* allocator = opened(gpu)) allocator->reset_totals();
  }
  void resetPeakStats(DeviceIndex gpu) override {
    if (GpuAllocator* allocator = opened(gpu)) allocator->reset_peaks();
  }

  caching::SnapshotInfo snapshot(MempoolId_t pool, bool include_traces) override {
    caching::SnapshotInfo snapshot{};
    snapshot.device_traces.resize(static_cast<std::size_t>(device_count_.load()));
    for_each_opened(
        [&](GpuAllocator& each) { blocks_.history.add_to(snapshot, each, include_traces); });
    std::erase_if(snapshot.segments, [&](const caching::SegmentInfo& segment) {
      return pool != MempoolId_t{} && segment.owner_private_pool_id != pool;
    });
    if (include_traces) blocks_.history.add_annotations(snapshot);
    return snapshot;
  }

  bool isHistoryEnabled() override { return blocks_.history.is_on(); }
  void recordHistory(bool is_on, caching::CreateContextFn gather, std::size_t most_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    History::Settings settings{gather, when, std::max<std::size_t>(most_entries, 1)};
    for (const std::string& action : skipped) {
      settings.skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
    }
    blocks_.history.configure(is_on, std::move(settings), clear);
  }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& notes) override {
    if (blocks_.history.is_on()) blocks_.history.annotate(c10::cuda::current_device(), notes);
  }
  void pushCompileContext(std::string& context) override {
    History::compile_contexts.push_back(context);
  }
  void popCompileContext() override {
    if (!History::compile_contexts.empty()) History::compile_contexts.pop_back();
  }
  void setUserMetadata(const std::string& metadata) override { History::user_metadata = metadata; }
  std::string getUserMetadata() override { return History::user_metadata; }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    blocks_.add_observer(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    blocks_.history.add_tracker(std::move(tracker));
  }
#if MEMLANE_TORCH_IS_AT_LEAST(12)
  /// No request is ever rejected without being tried.
  void attachOomRejectionObserver(caching::OomRejectionObserver /*observer*/) override {}
  History::Context getContextForPointer(const void* pointer) override {
    return blocks_.history.context_of(reinterpret_cast<std::uintptr_t>(pointer));
  }
#endif
#if MEMLANE_TORCH_IS_AT_LEAST(14)
  bool supportsUserMetadata() override { return true; }
#endif

  // Other GPUs and processes.

  void enablePeerAccess(DeviceIndex gpu, DeviceIndex reached) override {
    const c10::cuda::CUDAGuard guard(gpu);
    const cudaError_t result = cudaDeviceEnablePeerAccess(reached, 0);
    if (result == cudaErrorPeerAccessAlreadyEnabled) {
      static_cast<void>(cudaGetLastError());
    } else {
      C10_CUDA_CHECK(result);
    }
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
    std::optional<BlockInfo> block;
    const GpuAllocator* owner = GpuAllocator::find_owner(
        [&](auto& each) { return (block = each.find(pointer)).has_value(); });
    TORCH_CHECK(owner != nullptr, "invalid device pointer: ", pointer);
    return blocks_.loans.lend(pointer, block->size, owner->pool().device());
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return Loans::open(std::move(handle), replaced_);
  }

 private:
  void* allocate_on(std::size_t bytes, framework::StreamRef stream) {
    TORCH_CHECK(initialized(), "the allocator is used before PyTorch has started CUDA");
    return blocks_.allocate(bytes, stream);
  }

  void require_gpu(DeviceIndex gpu) const {
    TORCH_CHECK(gpu >= 0 && gpu < device_count_.load(), "Invalid device argument ",
                static_cast<int>(gpu), ": did you call init?");
  }
  GpuAllocator& on(DeviceIndex gpu) {
    require_gpu(gpu);
    return blocks_.on(gpu);
  }
  /// For questions that must not cost a GPU its first context.
  [[nodiscard]] GpuAllocator* opened(DeviceIndex gpu) const {
    require_gpu(gpu);
    return GpuAllocator::opened(gpu);
  }
  template <typename Visit>
  static void for_each_opened(Visit visit) {
    GpuAllocator::find_owner([&](GpuAllocator& each) {
      visit(each);
      return false;
    });
  }

  Blocks& blocks_ = Blocks::instance();
  CUDAAllocator& replaced_;
  std::atomic<int> device_count_{0};
};

}  // namespace
}  // namespace memlane::torch_plugin

extern "C" const char* memlane_install_allocator() {
  using namespace memlane::torch_plugin;  // NOLINT(google-build-using-namespace)
  return failure_of([] {
    TORCH_CHECK(!caching::get()->initialized(), "PyTorch has already started CUDA");
    // PyTorch reads its settings at their first use, and checks them against the allocator's name.
    static_cast<void>(caching::CUDAAllocatorConfig::instance());
    auto* ours = new Allocator(*caching::get());
    caching::allocator.store(ours);
    c10::SetAllocator(c10::kCUDA, ours);
    ScopeInState::install();
  });
}
