// Writing known bytes to a pool's memory, and finding those that have changed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <memlane/stream.hpp>

#include "device/gpu.hpp"

namespace memlane::detail {

enum class Paint : std::uint8_t {
  fresh = 0xff,  ///< Not a number in every floating-point type, and -1 in every integer.
  freed = 0xfe,
  red_zone = 0xfb,
};

struct Span {
  Address address = 0;
  std::size_t bytes = 0;
};

/// It works on a stream of its own, so it waits for no one's work and is legal during any capture.
/// Only `paint_after` is thread-safe.
class Poisoner {
 public:
  Poisoner(Backend& backend, MemoryKind kind);
  ~Poisoner();
  Poisoner(const Poisoner&) = delete;
  Poisoner& operator=(const Poisoner&) = delete;

  /// The bytes are there after `finish`.
  void paint(Span span, Paint paint);
  void finish();
  /// Paints after the work so far on a stream. False if it cannot, as where a capture might take
  /// it.
  [[nodiscard]] bool paint_after(NativeStream stream, Span span, Paint paint) const noexcept;

  /// From the first byte that differs to the last. On a GPU, only the ends of a long span are read.
  [[nodiscard]] std::optional<Span> find_damage(Span span, Paint paint);

 private:
  [[nodiscard]] const std::byte* read(Span span);

  Backend& backend_;
  Gpu* gpu_;  // Null for memory that the host reads and writes itself.
  bool is_managed_;
  NativeStream stream_ = nullptr;
  std::shared_ptr<NativeEvent> done_;
  std::vector<std::byte> copy_;
};

}  // namespace memlane::detail
