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
  /// `emptier` is the framework that is emptying its cache or running out; null for none. A stream
  /// with live graphs is left out unless it is the emptier's. A graph may go on using what its
  /// stream has freed, and a framework's own allocator would release that only at those two times.
  void begin(StreamContexts& contexts, const Backend& device, const Framework* emptier);
  void end(HeapSet& heaps) const noexcept;

 private:
  std::vector<std::pair<StreamContext*, std::uint64_t>> ticks_;
};

}  // namespace memlane::detail
