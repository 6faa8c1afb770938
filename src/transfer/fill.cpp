#include "transfer/fill.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "base/message.hpp"
#include "transfer/host_work.hpp"
#include "transfer/settings.hpp"

namespace memlane {

Pattern Pattern::from_bytes(std::span<const std::byte> bytes) {
  if (!std::has_single_bit(bytes.size()) || bytes.size() > detail::kMaxPatternBytes) {
    throw std::invalid_argument("Pattern::from_bytes: a value has 1, 2, 4, 8 or 16 bytes, not " +
                                std::to_string(bytes.size()));
  }
  Pattern pattern(std::byte{0});
  std::copy(bytes.begin(), bytes.end(), pattern.bytes_.begin());
  pattern.size_ = bytes.size();
  return pattern;
}

namespace detail {

Fill::Fill(const Endpoint& to, const Pattern& value, std::size_t bytes)
    : Operation(bytes), to_(to), value_bytes_(value.bytes().size()) {
  for (std::size_t at = 0; at != block_.size(); ++at) {
    block_[at] = value.bytes()[at & (value_bytes_ - 1)];
  }
  if (!to.is_on_gpu()) return;
  gpu_ = to.gpu;
  route_ = Route::queued;
  step_ = kDeviceStep;
}

void Fill::queue(const Stream& stream, std::size_t offset, std::size_t bytes) const {
  const Endpoint to = to_.at(offset);
  if (is_one_byte(block_)) return gpu_->fill(to.pointer, block_[0], bytes, stream.native());
  const Kernels* kernels = kernels_of(*gpu_);
  if (kernels == nullptr) return queue_without_kernel(stream, to, bytes);
  PatternFill fill{to.address(), bytes, {}};
  std::memcpy(fill.pattern, block_.data(), block_.size());
  kernels->fill(fill, stream.native());
}

/// Writes the first value byte by byte, and then doubles what is there.
void Fill::queue_without_kernel(const Stream& stream, const Endpoint& to, std::size_t bytes) const {
  for (std::size_t at = 0; at != value_bytes_; ++at) {
    gpu_->fill(to.pointer + at, block_[at], 1, stream.native());
  }
  for (std::size_t done = value_bytes_; done < bytes; done *= 2) {
    gpu_->copy(to.location(done), to.location(), std::min(done, bytes - done), stream.native());
  }
}

std::size_t Fill::run(const Progress& progress) {
  if (gpu_ != nullptr) return Operation::run(progress);
  const Stores stores = stores_for(size_);
  return run_on_host(size_, progress, [&](std::size_t offset, std::size_t bytes) {
    fill_bytes(to_.pointer + offset, block_, bytes, stores);
  });
}

}  // namespace detail
}  // namespace memlane
