#include "kit/cuda/raw_driver.hpp"

#include <stdexcept>
#include <string>

#include "device/access.hpp"
#include "device/cuda/cuda_backend.hpp"

namespace memlane::testing {
namespace {

void* resolve(const char* name, int version) {
  void* function = nullptr;
  const detail::cuda::Resolver resolver = detail::cuda::loaded_driver().resolver;
  if (resolver != nullptr) {
    resolver(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  }
  if (function == nullptr) throw std::runtime_error(std::string("the driver lacks ") + name);
  return function;
}

RawDriver load() {
  RawDriver driver{detail::cuda::loaded_driver().functions};
#define MEMLANE_FILL(name, version) \
  driver.name = reinterpret_cast<decltype(driver.name)>(resolve(#name, version));
  MEMLANE_KIT_FUNCTIONS(MEMLANE_FILL)
#undef MEMLANE_FILL
  return driver;
}

}  // namespace

const RawDriver& raw_driver() {
  static const RawDriver driver = load();
  return driver;
}

const detail::cuda::Context& context_of(const Device& gpu) {
  return static_cast<detail::cuda::CudaBackend&>(gpu_of(gpu)).context();
}

detail::Gpu& gpu_of(const Device& gpu) {
  detail::Gpu* backend = detail::Gpu::of(detail::Access::backend(gpu));
  if (backend == nullptr) throw std::invalid_argument("gpu_of: not a GPU");
  return *backend;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  raw_driver().cuCtxGetCurrent(&context);
  return context;
}

}  // namespace memlane::testing
