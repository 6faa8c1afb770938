#pragma once

#include <c10/core/TensorImpl.h>
#include <c10/core/UndefinedTensorImpl.h>

#include <cstddef>
#include <deque>
#include <mutex>
#include <vector>

#include <memlane/detail/parking.hpp>

namespace at {
class Tensor;
}  // namespace at

namespace memlane::torch_plugin {

/// Parks one GPU's tensors that only autograd holds. `_parking.py` finds them, by following the
/// graph back from the products' latest operands. It is thread-safe.
class Activations {
 public:
  Activations(c10::DeviceIndex gpu, detail::framework::Allocator& allocator);

  /// For a large operand that a product is about to read, and which is no weight.
  void note_operand(const at::Tensor& operand);
  /// Those of the latest that are part of a graph, and still live.
  [[nodiscard]] std::vector<at::Tensor> latest();

  detail::framework::Parking parking;

 private:
  void gather(std::size_t bytes);

  const c10::DeviceIndex gpu_;
  std::mutex mutex_;
  std::deque<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> latest_;
};

}  // namespace memlane::torch_plugin
