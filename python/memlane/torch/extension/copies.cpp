// Sends large copies between pageable memory and a GPU by memlane's staged route.
#include <ATen/core/Tensor.h>
#include <ATen/ops/copy_native.h>
#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <fstream>

#include <memlane/raw.hpp>

#include "bridge.hpp"

namespace memlane::torch_plugin {
namespace {

/// Below this, waking the copy threads takes much of what they would save.
constexpr std::size_t kSmallestStaged = std::size_t{2} << 20;
/// From here on, the C library gives each tensor a mapping of its own.
constexpr std::size_t kSmallestOwnMapping = std::size_t{32} << 20;
constexpr std::uintptr_t kHugePage = std::uintptr_t{2} << 20;
/// The driver's own buffers take an upload of 2 MiB without a wait for the stream, and not one
/// of 16.
constexpr std::size_t kSmallestBlockingUpload = std::size_t{16} << 20;
/// A copy thread that loses its core is away for some milliseconds, which is longer than the driver
/// takes for less than this.
constexpr std::size_t kSmallestWhenCrowded = std::size_t{32} << 20;

/// Whether more threads want to run than the machine has cores. Any thread may call.
class Crowding {
 public:
  [[nodiscard]] bool is_crowded() {
    const Clock::time_point now = Clock::now();
    if (now >= next_look_.load() && now >= helpers_asleep_.load()) {
      next_look_ = now + kLookInterval;
      is_crowded_ = runnable_threads() > cores_;
    }
    return is_crowded_;
  }

  /// The copy threads stay awake for a moment, and must not be counted.
  void note_staged_copy() noexcept { helpers_asleep_ = Clock::now() + kHelpersLinger; }

 private:
  using Clock = std::chrono::steady_clock;

  /// A look takes some tens of microseconds.
  static constexpr std::chrono::milliseconds kLookInterval{50};
  static constexpr std::chrono::microseconds kHelpersLinger{300};

  static long runnable_threads() {
    double average = 0;
    long runnable = 0;
    std::ifstream("/proc/loadavg") >> average >> average >> average >> runnable;
    return runnable;
  }

  long cores_ = sysconf(_SC_NPROCESSORS_ONLN);
  std::atomic<Clock::time_point> next_look_{};
  std::atomic<Clock::time_point> helpers_asleep_{};
  std::atomic<bool> is_crowded_{false};
};

bool is_plain(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested() &&
         tensor.has_storage() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor() && !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
         !releases::has_names(*tensor.unsafeGetTensorImpl()) &&
         tensor.is_non_overlapping_and_dense();
}

/// A dimension of one element may have any stride.
bool have_one_layout(const at::Tensor& to, const at::Tensor& from) {
  if (to.scalar_type() != from.scalar_type() || to.sizes() != from.sizes()) return false;
  for (std::int64_t axis = 0; axis != to.dim(); ++axis) {
    if (to.size(axis) != 1 && to.stride(axis) != from.stride(axis)) return false;
  }
  return true;
}

bool is_pageable(const void* pointer) {
  cudaPointerAttributes attributes{};
  if (cudaPointerGetAttributes(&attributes, pointer) == cudaSuccess) {
    return attributes.type == cudaMemoryTypeUnregistered;
  }
  static_cast<void>(cudaGetLastError());
  return false;
}

/// Faulting in a new tensor's small pages would take longer than the copy.
void prefer_huge_pages(void* pointer, std::size_t bytes) noexcept {
  if (bytes < kSmallestOwnMapping) return;
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  const std::uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const std::uintptr_t end = (address + bytes) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

/// False, with nothing done, for all but one run of bytes between pageable memory and a GPU.
/// PyTorch turns conversions and strided copies into such runs, and comes back here with them.
bool try_staged(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (!to.defined() || !from.defined()) return false;
  const bool is_upload = to.is_cuda() && from.is_cpu();
  if (!is_upload && !(to.is_cpu() && from.is_cuda())) return false;
  if (!is_plain(to) || to.nbytes() < kSmallestStaged || !is_plain(from)) return false;
  if (!have_one_layout(to, from) || c10::impl::GPUTrace::get_trace() != nullptr) return false;
  // A storage can be resized to nothing under its tensors.
  if (to.storage().nbytes() < to.nbytes() || from.storage().nbytes() < to.nbytes()) return false;

  static Crowding crowding;
  if (to.nbytes() < kSmallestWhenCrowded && crowding.is_crowded()) return false;

  const c10::cuda::CUDAGuard guard(is_upload ? to.device() : from.device());
  const framework::StreamRef stream = stream_ref(c10::cuda::getCurrentCUDAStream());
  if (!stream.is_lasting && stream.handle != nullptr) return false;
  if (!framework::can_borrow(Device::cuda(stream.gpu), stream.handle)) return false;
  if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
    return false;
  }
  void* destination = to.mutable_data_ptr();
  const void* source = from.const_data_ptr();
  if (!is_pageable(is_upload ? source : destination)) return false;
  // Staging waits for the stream's earlier work, which the host could have run ahead of.
  if (non_blocking && is_upload && to.nbytes() < kSmallestBlockingUpload &&
      !c10::cuda::getCurrentCUDAStream().query()) {
    return false;
  }

  if (!non_blocking &&
      c10::cuda::warning_state().get_sync_debug_mode() != c10::cuda::SyncDebugMode::L_DISABLED) {
    c10::cuda::warn_or_error_on_sync();
  }
  if (!is_upload) prefer_huge_pages(destination, to.nbytes());
  const Stream ordered_on = Stream::borrow(Device::cuda(stream.gpu), stream.handle);
  raw::memcpy_async(destination, source, to.nbytes(), ordered_on);
  crowding.note_staged_copy();
  if (!non_blocking) ordered_on.synchronize();
  return true;
}

at::Tensor& copy_into(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  return try_staged(to, from, non_blocking) ? to : at::native::copy_(to, from, non_blocking);
}

}  // namespace
}  // namespace memlane::torch_plugin

extern "C" const char* memlane_install_copies() {
  return memlane::torch_plugin::failure_of([] {
    // The kernel stays registered for as long as its library lives.
    static auto* const library = new torch::Library(torch::Library::IMPL, "aten",
                                                    c10::DispatchKey::CUDA, __FILE__, __LINE__);
    library->impl("copy_", TORCH_FN(memlane::torch_plugin::copy_into));
  });
}
