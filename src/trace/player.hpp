// Makes a trace's calls on a new pool, one event at a time.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include <memlane/device.hpp>
#include <memlane/pool.hpp>
#include <memlane/stream.hpp>

#include "trace/model.hpp"

namespace memlane::trace {

/// Told now and then how many events are done. What it throws ends the work.
using Progress = std::function<void(std::size_t)>;

/// A GPU gives real memory to a trace of a GPU's own. All else runs on a pool that has none.
[[nodiscard]] bool uses_device(const PoolTrace& trace, const Device& device);

/// It touches no block and queues no work.
class Player {
 public:
  Player(const PoolTrace& trace, const Device& device, std::optional<std::size_t> limit);

  /// Passes over a request that failed in the trace. Throws `OutOfMemory`.
  void play(const Event& event);
  /// Makes such a request after all. Throws `OutOfMemory`.
  void retry(const Failure& failure);

  [[nodiscard]] PoolStats stats() const { return pool_.stats(); }
  /// Where each block was put; null for those that have not come yet.
  [[nodiscard]] const std::vector<void*>& pointers() const noexcept { return pointers_; }

 private:
  const PoolTrace* trace_;
  std::vector<Stream> streams_;
  Pool pool_;  // Takes the blocks that are still live with it.
  std::vector<void*> pointers_;
};

}  // namespace memlane::trace
