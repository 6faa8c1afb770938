// The CUDA driver, called directly: as the peer of `memlane bench`, and for `memlane info`.
#pragma once

#include <vector>

#include <memlane/device.hpp>

namespace memlane::plugins {

/// One of the driver's functions. Its handles and addresses are all the size of a pointer, so
/// this needs no CUDA header, and the module builds without the toolkit.
template <typename... Arguments>
class DriverFunction {
 public:
  /// Throws `DeviceUnavailable` if the driver is not loaded, or lacks the function.
  explicit DriverFunction(const char* name);

  [[nodiscard]] int result_of(Arguments... arguments) const { return function_(arguments...); }
  /// Throws `DeviceError` if the call fails.
  void operator()(Arguments... arguments) const;

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

[[nodiscard]] void* find_driver_function(const char* name);
[[noreturn]] void reject_driver_result(const char* name, int result);

template <typename... Arguments>
DriverFunction<Arguments...>::DriverFunction(const char* name)
    : name_(name), function_(reinterpret_cast<int (*)(Arguments...)>(find_driver_function(name))) {}

template <typename... Arguments>
void DriverFunction<Arguments...>::operator()(Arguments... arguments) const {
  if (const int result = function_(arguments...); result != 0) reject_driver_result(name_, result);
}

/// Makes a GPU's primary context current for a while.
class PrimaryContext {
 public:
  explicit PrimaryContext(const Device& gpu);
  ~PrimaryContext();
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;

 private:
  DriverFunction<void**> pop_{"cuCtxPopCurrent_v2"};
  DriverFunction<int> release_{"cuDevicePrimaryCtxRelease_v2"};
  int handle_;
};

/// The newest CUDA that the driver runs, as 1000 * major + 10 * minor.
[[nodiscard]] int driver_version();
/// `attribute` is a `CUdevice_attribute`.
[[nodiscard]] int gpu_attribute(int index, int attribute);
/// The GPUs on which this process has a context. It neither loads nor starts the driver.
[[nodiscard]] std::vector<int> started_gpus();

}  // namespace memlane::plugins
