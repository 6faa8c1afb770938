#include "device/cuda/context.hpp"

#include <string>

namespace memlane::detail::cuda {

CUdevice Context::device() const {
  CUdevice device = 0;
  check(driver_.cuDeviceGet(&device, owner_.index()), "cuDeviceGet");
  return device;
}

int Context::attribute(CUdevice_attribute attribute) const {
  int value = 0;
  check(driver_.cuDeviceGetAttribute(&value, attribute, device()), "cuDeviceGetAttribute");
  return value;
}

const KernelModule* Context::kernel_module() const {
  static_cast<void>(handle());
  return kernel_module_ ? &*kernel_module_ : nullptr;
}

CUcontext Context::open() const {
  // Loading waits for the whole device, so no other thread may queue work until it is over.
  const std::lock_guard guard(opening_);
  CUcontext context = handle_.load(std::memory_order_relaxed);
  if (context != nullptr) return context;
  const RelaxedScope relaxed(*this);
  check(driver_.cuDevicePrimaryCtxRetain(&context, device()), "cuDevicePrimaryCtxRetain");
  const CurrentScope current(*this, context);
  kernel_module_ = load_kernel_module(driver_);
  handle_.store(context, std::memory_order_release);
  return context;
}

void Context::fail(CUresult result, const char* call) const {
  const std::string message =
      std::string(call) + " failed on " + owner_.name() + ": " + describe_result(driver_, result);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  throw DeviceError(message, result);
}

void CurrentScope::enter(const Context& context, CUcontext wanted) {
  previous_ = current_context(context);
  if (previous_ == wanted) return;
  context.check(driver_.cuCtxSetCurrent(wanted), "cuCtxSetCurrent");
  switched_ = true;
}

void drain_current_context(const Context& context) {
  const Driver& driver = context.driver();
  const RelaxedScope relaxed(context);
  // Freeing a plain allocation waits for every stream, and unlike `cuCtxSynchronize` it ruins no
  // capture. The frameworks' own allocators rest on the same wait.
  CUdeviceptr on_device = 0;
  void* on_host = nullptr;
  if (driver.cuMemAlloc(&on_device, 1) == CUDA_SUCCESS) {
    context.check(driver.cuMemFree(on_device), "cuMemFree");
  } else if (driver.cuMemHostAlloc(&on_host, 1, 0) == CUDA_SUCCESS) {
    context.check(driver.cuMemFreeHost(on_host), "cuMemFreeHost");
  } else {
    context.check(driver.cuCtxSynchronize(), "cuCtxSynchronize");
  }
}

}  // namespace memlane::detail::cuda
