#include "driver.hpp"

#include <dlfcn.h>

#include <string>

#include <memlane/error.hpp>

namespace memlane::plugins {
namespace {

/// Null unless something in this process has loaded the driver.
void* loaded_driver() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD); }

int handle_of_gpu(int index) {
  int handle = 0;
  DriverFunction<int*, int>("cuDeviceGet")(&handle, index);
  return handle;
}

}  // namespace

void* find_driver_function(const char* name) {
  void* driver = loaded_driver();
  void* function = driver != nullptr ? dlsym(driver, name) : nullptr;
  if (function == nullptr) {
    throw DeviceUnavailable(std::string("no loaded NVIDIA driver has ") + name);
  }
  return function;
}

void reject_driver_result(const char* name, int result) {
  const char* meaning = nullptr;
  const DriverFunction<int, const char**> describe("cuGetErrorString");
  if (describe.result_of(result, &meaning) != 0) meaning = "unknown error";
  throw DeviceError(std::string(name) + ": " + meaning, result);
}

PrimaryContext::PrimaryContext(const Device& gpu) : handle_(handle_of_gpu(gpu.index())) {
  void* context = nullptr;
  DriverFunction<void**, int>("cuDevicePrimaryCtxRetain")(&context, handle_);
  DriverFunction<void*>{"cuCtxPushCurrent_v2"}(context);
}

PrimaryContext::~PrimaryContext() {
  void* context = nullptr;
  static_cast<void>(pop_.result_of(&context));
  static_cast<void>(release_.result_of(handle_));
}

int driver_version() {
  int version = 0;
  DriverFunction<int*>{"cuDriverGetVersion"}(&version);
  return version;
}

int gpu_attribute(int index, int attribute) {
  int value = 0;
  DriverFunction<int*, int, int>("cuDeviceGetAttribute")(&value, attribute, handle_of_gpu(index));
  return value;
}

std::vector<int> started_gpus() {
  int count = 0;
  // This call fails, and does nothing, until the driver has been started.
  if (loaded_driver() == nullptr ||
      DriverFunction<int*>("cuDeviceGetCount").result_of(&count) != 0) {
    return {};
  }
  const DriverFunction<int, unsigned*, int*> state_of("cuDevicePrimaryCtxGetState");
  std::vector<int> started;
  for (int index = 0; index < count; ++index) {
    unsigned flags = 0;
    int active = 0;
    state_of(handle_of_gpu(index), &flags, &active);
    if (active != 0) started.push_back(index);
  }
  return started;
}

}  // namespace memlane::plugins
