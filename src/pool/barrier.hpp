// Proving work over that no event stands for, by a wait for the whole device.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "pool/stock.hpp"

namespace memlane::detail {

/// The work that a device's streams had queued at one moment. Both calls need the pool's lock, and
/// between them the caller waits for the device without it.
class Barrier {
 public:
  /// A graph may go on using what its stream freed. A framework's own allocator takes that from the
  /// stream only when it empties its cache, and so does a pool.
  enum class Graphs : std::uint8_t { spare, ignore };

  void begin(Lanes& lanes, const Backend& device, Graphs graphs);
  void end(Stock& stock) const noexcept;

 private:
  std::vector<std::pair<Lane*, std::uint64_t>> ticks_;
};

}  // namespace memlane::detail
