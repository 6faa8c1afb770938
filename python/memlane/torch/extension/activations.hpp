#pragma once

#include <c10/core/Device.h>

#include <cstddef>
#include <deque>
#include <functional>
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
  /// An empty tensor for each of the latest operands' nodes that still lives, with that `grad_fn`.
  [[nodiscard]] std::vector<at::Tensor> latest_nodes();

  detail::framework::Parking parking;

 private:
  void gather(std::size_t bytes);

  const c10::DeviceIndex gpu_;
  std::mutex mutex_;
  std::deque<std::function<at::Tensor()>> latest_;  // Each makes one, or an undefined tensor.
};

}  // namespace memlane::torch_plugin
