// Proving work over that no event stands for, by a wait for the whole device.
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
  /// A graph may go on using what its stream has freed. A framework's own allocator takes that from
  /// the stream only when it empties its cache or runs out. So a stream with graphs is left out,
  /// unless it belongs to `emptier`.
  void begin(StreamContexts& contexts, const Backend& device, const Framework* emptier);
  void end(HeapSet& heaps) const noexcept;

 private:
  std::vector<std::pair<StreamContext*, std::uint64_t>> ticks_;
};

}  // namespace memlane::detail
