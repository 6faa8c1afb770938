// Two buffers on a GPU, in which flights land before a kernel scatters them.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "transfer/scratch.hpp"
#include "transfer/side_stream.hpp"

namespace memlane::detail {

/// A kernel reads the host's memory a tenth more slowly than DMA does, even if it is aligned. Here
/// DMA fills one buffer, on a stream of its own, while the kernel empties the other.
class Relay {
 public:
  Relay(Gpu& gpu, std::size_t buffer_bytes);
  /// The kernels have ended.
  ~Relay();
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  /// False for any size if the GPU had no memory to spare.
  [[nodiscard]] bool holds(std::size_t bytes) const noexcept {
    return scratch_.place().is_on_gpu() && bytes <= buffer_bytes_;
  }
  /// Gives the address at which the work that is queued next on `stream` finds these pinned bytes.
  [[nodiscard]] Address bring(const std::byte* slot, std::size_t bytes, const Stream& stream);
  /// That work has been queued.
  void pass_on(const Stream& stream);

 private:
  Gpu& gpu_;
  std::size_t buffer_bytes_;
  SideStream side_;
  Scratch scratch_;
  std::shared_ptr<NativeEvent> filled_;
  std::array<std::shared_ptr<NativeEvent>, 2> emptied_;
  std::size_t turns_ = 0;
};

}  // namespace memlane::detail
