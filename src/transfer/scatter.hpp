// The GPU's side of a flight whose bytes belong to any number of ranges.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "transfer/endpoint.hpp"
#include "transfer/relay.hpp"
#include "transfer/staging.hpp"

namespace memlane::detail {

/// A few large parts go by DMA, and many small ones by one kernel.
class Scatter {
 public:
  /// `total` is the size of all the flights. It is destroyed only once they have landed.
  Scatter(Gpu& gpu, Direction direction, std::size_t total);

  /// `place` is on the GPU, and `slot` in a ring, after those of the flight's earlier parts.
  void add(const Endpoint& place, std::byte* slot, std::size_t bytes);
  /// Queues the parts that were added, and forgets them.
  void queue(const Stream& stream);

 private:
  struct Part {
    Endpoint place;
    std::byte* slot;
    std::size_t bytes;
  };

  void add_segments(const Part& part);
  void launch(const Stream& stream);

  Gpu& gpu_;
  const Kernels* kernels_;
  bool uploads_;
  /// Zero if no relay is wanted.
  std::size_t relay_bytes_ = 0;
  std::optional<Relay> relay_;
  std::vector<Part> parts_;
  std::vector<Segment> segments_;
};

}  // namespace memlane::detail
