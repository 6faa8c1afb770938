#include "device/gpus.hpp"

#include <pthread.h>

#include <deque>
#include <new>

#include "device/cuda/cuda_backend.hpp"

namespace memlane::detail {
namespace {

using Gpus = std::deque<cuda::CudaBackend>;

Gpus& gpus();

void lose_gpus() {
  for (Backend& gpu : gpus()) gpu.mark_lost();
}

Gpus* open_gpus() {
  const cuda::LoadedDriver& driver = cuda::loaded_driver();
  auto opened = std::make_unique<Gpus>();
  for (int index = 0; index < driver.device_count; ++index) {
    opened->emplace_back(driver.functions, index);
  }
  if (pthread_atfork(nullptr, nullptr, lose_gpus) != 0) throw std::bad_alloc();
  return opened.release();
}

Gpus& gpus() {
  static constinit Immortal<Gpus> instance;
  return instance.get(open_gpus);
}

}  // namespace

GpuCensus count_gpus() {
  if (!gpus().empty() && gpus().front().is_lost()) {
    return {0, "this process was forked after CUDA had started; use exec or spawn instead"};
  }
  return {static_cast<int>(gpus().size()), cuda::loaded_driver().obstacle};
}

Backend& gpu_backend(int index) { return gpus().at(static_cast<std::size_t>(index)); }

Backend* gpu_of_stream(NativeStream stream) {
  if (gpus().empty()) return nullptr;
  cuda::CudaBackend& first = gpus().front();
  if (first.is_lost()) return &first;
  const cuda::Context& any = first.context();
  CUcontext owner = nullptr;
  if (cuda::CurrentScope::is_special(stream)) {
    any.check(any.driver().cuCtxGetCurrent(&owner), "cuCtxGetCurrent");
    if (owner == nullptr) return &first;
  } else {
    any.check(any.driver().cuStreamGetCtx(stream, &owner), "cuStreamGetCtx");
  }
  // The stream itself cannot be asked for its device: that would ruin a capture.
  const cuda::CurrentScope current(any, owner);
  CUdevice device = 0;
  any.check(any.driver().cuCtxGetDevice(&device), "cuCtxGetDevice");
  for (cuda::CudaBackend& gpu : gpus()) {
    if (gpu.context().device() == device) return &gpu;
  }
  return nullptr;
}

}  // namespace memlane::detail
