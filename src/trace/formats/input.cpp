#include "trace/formats/input.hpp"

#include <cstring>

#include "trace/limits.hpp"

namespace memlane::trace {

void Input::refill(std::size_t count) {
  constexpr std::size_t kReadBytes = std::size_t{64} << 10;
  if (ended_) return;
  std::size_t held = window_.size();
  if (held != 0) std::memmove(buffer_.data(), window_.data(), held);
  if (buffer_.size() < count + kReadBytes) buffer_.resize(count + kReadBytes);
  window_ = {buffer_.data(), held};
  while (held < count && !ended_) {
    const std::size_t added = source_->read(std::span(buffer_).subspan(held));
    ended_ = added == 0;
    held += added;
    total_ += added;
    window_ = {buffer_.data(), held};
  }
  if (total_ > kMostFileBytes) {
    throw Flaw("the file holds more than the limit of " + std::to_string(kMostFileBytes >> 30) +
               " GiB");
  }
  if (total_ > kFreeExpansionBytes && total_ / kMostExpansion > source_->stored_bytes()) {
    throw Flaw("the gzip data expands more than the limit of " + std::to_string(kMostExpansion) +
               " times; if it really is a trace, decompress it first");
  }
}

}  // namespace memlane::trace
