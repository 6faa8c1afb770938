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

CUcontext Context::handle() const {
  CUcontext context = handle_.load(std::memory_order_acquire);
  if (context != nullptr) return context;
  // Threads that race here each retain the same context, which is harmless: it is never released.
  const RelaxedScope relaxed(*this);
  check(driver_.cuDevicePrimaryCtxRetain(&context, device()), "cuDevicePrimaryCtxRetain");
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
  context.check(driver_.cuCtxGetCurrent(&previous_), "cuCtxGetCurrent");
  if (previous_ == wanted) return;
  context.check(driver_.cuCtxSetCurrent(wanted), "cuCtxSetCurrent");
  switched_ = true;
}

}  // namespace memlane::detail::cuda
