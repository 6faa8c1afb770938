// The peer on a GPU: the CUDA runtime.
#include "cuda_calls.hpp"
#include "transfers/peer.hpp"

namespace memlane::bench::transfers {
namespace {

/// Naming the direction spares the runtime a look-up.
cudaMemcpyKind kind_of(Direction direction) {
  if (direction.from == MemoryKind::managed || direction.to == MemoryKind::managed) {
    return cudaMemcpyDefault;
  }
  if (direction.from == MemoryKind::device) {
    return direction.to == MemoryKind::device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  }
  return direction.to == MemoryKind::device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

class CudaPeer final : public Peer {
 public:
  explicit CudaPeer(const Stream& stream)
      : stream_(stream.native()), device_(stream.device().index()) {
    use_device(device_);
    check_cuda(cudaDeviceGetAttribute(&can_prefetch_, cudaDevAttrConcurrentManagedAccess, device_),
               "cudaDeviceGetAttribute");
  }

  [[nodiscard]] std::string name() const override { return "driver"; }

  void queue_copy(void* to, const void* from, std::size_t bytes, Direction direction) override {
    check_cuda(cudaMemcpyAsync(to, from, bytes, kind_of(direction), stream_), "cudaMemcpyAsync");
  }

  void queue_rows(void* to, const void* from, Rows rows, Direction direction) override {
    check_cuda(cudaMemcpy2DAsync(to, rows.bytes, from, rows.pitch, rows.bytes, rows.count,
                                 kind_of(direction), stream_),
               "cudaMemcpy2DAsync");
  }

  void queue_fill(void* to, std::byte value, std::size_t bytes) override {
    check_cuda(cudaMemsetAsync(to, std::to_integer<int>(value), bytes, stream_), "cudaMemsetAsync");
  }

  [[nodiscard]] bool has_batch_call() const override { return CUDART_VERSION >= 13000; }

  void queue_batch([[maybe_unused]] const CopyList& copies) override {
#if CUDART_VERSION >= 13000
    cudaMemcpyAttributes attributes{};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    std::size_t first = 0;
    // Driver 580 can crash on all 10,000 in one call.
    constexpr std::size_t kCopiesPerCall = 1000;
    for (std::size_t at = 0; at < copies.bytes.size(); at += kCopiesPerCall) {
      const std::size_t count = std::min(kCopiesPerCall, copies.bytes.size() - at);
      check_cuda(cudaMemcpyBatchAsync(&copies.to[at], &copies.from[at], &copies.bytes[at], count,
                                      &attributes, &first, 1, stream_),
                 "cudaMemcpyBatchAsync");
    }
#else
    throw std::logic_error("cudaMemcpyBatchAsync is used from CUDA 13 on");
#endif
  }

  void synchronize() override {
    check_cuda(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  }

  void copy_now(void* to, const void* from, std::size_t bytes) override {
    check_cuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "cudaMemcpy");
    // A copy to the device may return before its last bytes have arrived.
    check_cuda(cudaStreamSynchronize(nullptr), "cudaStreamSynchronize");
  }

  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override {
    void* pointer = nullptr;
    check_cuda(cudaMallocHost(&pointer, bytes), "cudaMallocHost");
    return {pointer, cudaFreeHost};
  }

  bool is_pinned(const void* pointer) override {
    cudaPointerAttributes attributes{};
    check_cuda(cudaPointerGetAttributes(&attributes, pointer), "cudaPointerGetAttributes");
    return attributes.type == cudaMemoryTypeHost;
  }

  std::shared_ptr<void> allocate_managed(std::size_t bytes) override {
    // The driver grants more than the GPU holds, and using that can hang a shared GPU.
    std::size_t free = 0;
    std::size_t total = 0;
    check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    if (bytes > free / 2) {
      throw std::runtime_error(std::to_string(bytes) +
                               " bytes of managed memory are over half of " +
                               "what the GPU has free; lower --max-size");
    }
    void* pointer = nullptr;
    check_cuda(cudaMallocManaged(&pointer, bytes, cudaMemAttachGlobal), "cudaMallocManaged");
    return {pointer, cudaFree};
  }

  void make_resident(const void* managed, std::size_t bytes) override {
    if (can_prefetch_ == 0) return;
#if CUDART_VERSION >= 13000
    const cudaMemLocation gpu = {cudaMemLocationTypeDevice, device_};
    check_cuda(cudaMemPrefetchAsync(managed, bytes, gpu, 0, stream_), "cudaMemPrefetchAsync");
#else
    check_cuda(cudaMemPrefetchAsync(managed, bytes, device_, stream_), "cudaMemPrefetchAsync");
#endif
    synchronize();
  }

 private:
  cudaStream_t stream_;
  int device_;
  int can_prefetch_ = 0;
};

}  // namespace

std::unique_ptr<Peer> make_cuda_peer(const Stream& stream) {
  return std::make_unique<CudaPeer>(stream);
}

}  // namespace memlane::bench::transfers
