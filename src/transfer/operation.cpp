#include "transfer/operation.hpp"

#include <stdexcept>

#include "device/access.hpp"
#include "transfer/side_stream.hpp"

namespace memlane::detail {

void Operation::queue(const Stream& /*stream*/, std::size_t /*offset*/,
                      std::size_t /*bytes*/) const {
  throw std::logic_error("this operation cannot be queued on a GPU");
}

void Operation::run_on(const Stream& stream) {
  queue_and_wait(gpu_of(stream), stream, [&](const Stream& same) { queue(same, 0, size_); });
}

std::size_t Operation::run(const Progress& progress) {
  SideStream side(*gpu_);
  const std::size_t step = progress.can_stop() ? step_ : size_;
  return progress.in_steps(size_, step, [&](std::size_t offset, std::size_t bytes) {
    side.run([&](const Stream& stream) { queue(stream, offset, bytes); });
  });
}

Gpu& gpu_of(const Stream& stream) noexcept { return static_cast<Gpu&>(*Access::backend(stream)); }

}  // namespace memlane::detail
