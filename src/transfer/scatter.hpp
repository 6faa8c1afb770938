// The GPU's side of a flight whose bytes belong to any number of ranges.
#pragma once

#include <cstddef>
#include <vector>

#include "transfer/endpoint.hpp"
#include "transfer/staging.hpp"

namespace memlane::detail {

/// A few large parts go by DMA, and many small ones by one kernel.
class Scatter {
 public:
  Scatter(Gpu& gpu, Direction direction);

  /// `place` is on the GPU, and `slot` in a ring.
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

  Gpu& gpu_;
  const Kernels* kernels_;
  bool uploads_;
  std::vector<Part> parts_;
  std::vector<Segment> segments_;
};

}  // namespace memlane::detail
