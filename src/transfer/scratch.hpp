// Memory that a copy passes through when its ends overlap, or cannot reach each other.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include <memlane/pool.hpp>
#include <memlane/stream.hpp>

#include "transfer/endpoint.hpp"

namespace memlane::detail {

class Scratch {
 public:
  /// Pageable memory. No work on it may be left when this is destroyed.
  explicit Scratch(std::size_t bytes);
  /// The GPU's memory, allocated and freed on `stream`. If it has none to spare, and the stream is
  /// not being captured, pageable memory; the destructor then waits for the stream.
  Scratch(std::size_t bytes, Gpu& gpu, const Stream& stream);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] const Endpoint& place() const noexcept { return place_; }

 private:
  void take_from_host(std::size_t bytes);

  Endpoint place_;
  Stream stream_;
  std::optional<Pool> pool_;
  std::unique_ptr<std::byte[]> on_host_;  // NOLINT(modernize-avoid-c-arrays): not zeroed
};

}  // namespace memlane::detail
