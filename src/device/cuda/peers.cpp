#include <memlane/detail/peers.hpp>

#include "device/cuda/cuda_backend.hpp"
#include "device/gpus.hpp"

namespace memlane::detail {

bool are_all_gpus_peers() {
  const auto context_at = [](int index) -> const cuda::Context& {
    return static_cast<const cuda::CudaBackend&>(gpu_backend(index)).context();
  };
  const int count = count_gpus().count;
  for (int user = 0; user < count; ++user) {
    for (int owner = 0; owner < count; ++owner) {
      if (user != owner && !cuda::can_reach(context_at(user).device(), context_at(owner))) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace memlane::detail
