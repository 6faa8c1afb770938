// Where a trace's bytes come from, and how a bad one is reported.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace memlane::trace {

/// A file that cannot be used. The message starts with the file, and the line or byte if any.
class BadTrace : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The cause alone. `read_trace` adds the file and the place that it had reached.
class Flaw : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file's bytes, already decompressed.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  /// Gives the count of bytes written, which is 0 only at the end. Throws `Flaw` if the file is
  /// damaged; any other exception passes through the reader.
  virtual std::size_t read(std::span<char> into) = 0;
  /// How much of the file has been read, before decompression.
  [[nodiscard]] virtual std::uint64_t stored_bytes() const = 0;
  /// Called often while the reader works without reading. What it throws passes through.
  virtual void check_interrupt() {}
};

class BytesInMemory final : public ByteSource {
 public:
  explicit BytesInMemory(std::string_view bytes) : bytes_(bytes) {}

  std::size_t read(std::span<char> into) override {
    const std::size_t count = bytes_.copy(into.data(), into.size(), done_);
    done_ += count;
    return count;
  }
  [[nodiscard]] std::uint64_t stored_bytes() const override { return done_; }

 private:
  std::string_view bytes_;
  std::size_t done_ = 0;
};

}  // namespace memlane::trace
