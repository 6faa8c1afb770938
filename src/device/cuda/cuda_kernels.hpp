#pragma once

#include "device/cuda/context.hpp"
#include "device/gpu.hpp"

namespace memlane::detail::cuda {

/// Launches the kernels of a context that has loaded them.
class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(const Context& context) noexcept : context_(context) {}

  void copy_segments(std::span<const Segment> segments, NativeStream stream) const override;
  void fill(const PatternFill& fill, NativeStream stream) const override;
  void copy_strided(const StridedCopy& copy, NativeStream stream) const override;

 private:
  const Context& context_;
};

}  // namespace memlane::detail::cuda
