// A wait for the whole device, which also ends the stamps that have no event.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "pool/heap_set.hpp"

namespace memlane::detail {

/// The work that a device's streams had queued at one moment. Both calls need the pool's lock, and
/// between them the caller waits for the device without it.
class Barrier {
 public:
  void begin(StreamContexts& contexts, const Backend& device, Emptier emptier);
  void end(HeapSet& heaps) const noexcept;

 private:
  std::vector<std::pair<StreamContext*, std::uint64_t>> ticks_;
};

}  // namespace memlane::detail
