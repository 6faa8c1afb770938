#include "shim/ordered_blocks.hpp"

#include <exception>
#include <mutex>
#include <new>
#include <unordered_map>

#include <memlane/pool.hpp>

#include "base/immortal.hpp"
#include "shim/captures.hpp"
#include "shim/handover.hpp"
#include "shim/process.hpp"

namespace memlane::detail::shim {
namespace {

constinit std::atomic<bool> is_open_to_peers{false};

struct OrderedBlocks {
  std::mutex mutex;  // No other call is made under it.
  std::unordered_map<CUdeviceptr, int> devices;
};

OrderedBlocks& ordered_blocks() {
  static constinit Immortal<OrderedBlocks> instance;
  return instance.get([] { return new OrderedBlocks; });
}

/// A capture makes the allocation a node of its graph.
bool is_outside_captures(CUstream stream) noexcept {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return !is_any_capture_open() || (calls().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
                                    status == CU_STREAM_CAPTURE_STATUS_NONE);
}

bool is_default_source(CUmemoryPool source, int device) noexcept {
  CUmemoryPool usual = nullptr;
  return calls().cuDeviceGetDefaultMemPool(&usual, device) == CUDA_SUCCESS && usual == source;
}

}  // namespace

std::optional<CUresult> allocate_ordered(CUdeviceptr* address, std::size_t bytes,
                                         CUmemoryPool source, CUstream stream) {
  static const bool kIsWanted = jax_allocator() == "cuda_async";
  if (!kIsWanted || is_open_to_peers.load() || address == nullptr || bytes == 0)
    return std::nullopt;
  const ProgramContext* context = usable_context();
  if (context == nullptr || !context->is_primary.load() ||
      !is_default_source(source, context->device) || !is_outside_captures(stream)) {
    return std::nullopt;
  }
  try {
    OrderedBlocks& blocks = ordered_blocks();
    const Pool pool = Device::cuda(context->device).pool();
    free_withheld(pool.core(), bytes);
    const std::uint64_t growths = growths_of(pool.core());
    void* block = pool.allocate(bytes, stream);
    // What was idle was of no use, and will be of none to the next request.
    if (growths_of(pool.core()) != growths) free_withheld(pool.core(), SIZE_MAX);
    try {
      const std::lock_guard guard(blocks.mutex);
      blocks.devices[reinterpret_cast<CUdeviceptr>(block)] = context->device;
    } catch (const std::bad_alloc&) {
      pool.deallocate(block, stream);
      throw;
    }
    has_ordered_blocks.store(true);
    *address = reinterpret_cast<CUdeviceptr>(block);
    return CUDA_SUCCESS;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception&) {
    return std::nullopt;  // The driver has its own word for a bad stream.
  }
}

CUresult open_pool_to_peers(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f) {
  is_open_to_peers.store(true);
  return real(a, b, c, d, e, f);
}

bool free_ordered(CUdeviceptr address, CUstream stream) {
  OrderedBlocks& blocks = ordered_blocks();
  std::unique_lock lock(blocks.mutex);
  auto block = blocks.devices.extract(address);
  lock.unlock();
  if (block.empty()) return false;
  try {
    Device::cuda(block.mapped()).pool().deallocate(reinterpret_cast<void*>(address), stream);
    return true;
  } catch (const std::exception&) {
    lock.lock();
    blocks.devices.insert(std::move(block));
    return false;
  }
}

}  // namespace memlane::detail::shim
