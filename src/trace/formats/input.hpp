// A window on a byte source, which also keeps the limits on its size.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "trace/source.hpp"

namespace memlane::trace {

class Input {
 public:
  explicit Input(ByteSource& source) : source_(&source) {}

  /// The bytes at hand: at least `count`, unless the file ends first. Valid until the next call.
  std::string_view peek(std::size_t count) {
    if (window_.size() < count) refill(count);
    return window_;
  }
  /// Passes bytes that `peek` gave.
  void skip(std::size_t count) noexcept { window_.remove_prefix(count); }

  void check_interrupt() { source_->check_interrupt(); }
  [[nodiscard]] std::uint64_t offset() const noexcept { return total_ - window_.size(); }

 private:
  void refill(std::size_t count);

  ByteSource* source_;
  std::string buffer_;
  std::string_view window_;
  std::uint64_t total_ = 0;
  bool ended_ = false;
};

}  // namespace memlane::trace
