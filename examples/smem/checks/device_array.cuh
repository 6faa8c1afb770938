// Global memory for a check's inputs and results.
#pragma once

#include <vector>

#include "verdict.cuh"

namespace checks {

template <typename T>
class DeviceArray {
 public:
  /// Every bit is set, which is a NaN in a float, so what a kernel leaves unwritten shows.
  explicit DeviceArray(size_t count) : count_(count) {
    require(cudaMalloc(&data_, bytes()), "cudaMalloc");
    require(cudaMemset(data_, 0xff, bytes()), "cudaMemset");
  }
  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) {
    require(cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyHostToDevice), "an upload");
  }
  ~DeviceArray() { cudaFree(data_); }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;

  T* data() const { return data_; }
  size_t bytes() const { return count_ * sizeof(T); }

  /// Waits for the kernels before it.
  std::vector<T> to_host() const {
    std::vector<T> values(count_);
    require(cudaMemcpy(values.data(), data_, bytes(), cudaMemcpyDeviceToHost), "a kernel");
    return values;
  }

 private:
  T* data_ = nullptr;
  size_t count_;
};

}  // namespace checks
