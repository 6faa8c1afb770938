// Splits text into lines, however it was saved.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "trace/formats/input.hpp"

namespace memlane::trace {

/// Reads UTF-8 and UTF-16, with or without byte-order marks, and any of the three line ends.
class LineReader {
 public:
  explicit LineReader(Input& input);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader() = default;

  /// In UTF-8, without its end; nothing after the last. Valid until the next call.
  std::optional<std::string_view> next();

  /// Of the line last given, or being read.
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  /// Whether the file stops in the line last given.
  [[nodiscard]] bool lacks_end() const noexcept { return lacks_end_; }

 private:
  std::unique_ptr<ByteSource> decoder_;
  std::optional<Input> decoded_;
  Input* input_;
  std::uint32_t number_ = 0;
  bool lacks_end_ = false;
  bool after_return_ = false;
};

}  // namespace memlane::trace
