#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace memlane::detail {

class HeapGroup;

/// PyTorch or CuPy, as the pool sees it. Each has exclusive streams and heaps of its own.
class Framework {
 public:
  explicit Framework(HeapGroup& own_heaps) noexcept : heaps(own_heaps) {}

  /// Its blocks and segments, as the pool counts them. The pool's lock may be held.
  [[nodiscard]] virtual std::size_t live_bytes() const noexcept = 0;
  [[nodiscard]] bool has_quota() const noexcept {
    return quota.load(std::memory_order_relaxed) != SIZE_MAX;
  }

  HeapGroup& heaps;  ///< They last as long as the pool.
  /// What it has outside them: from the driver, or from arenas that name it.
  std::atomic<std::size_t> segment_bytes{0};
  /// The most of the device that its heaps and segments may take.
  std::atomic<std::size_t> quota{SIZE_MAX};

 protected:
  ~Framework() = default;
};

/// Says whose freed memory a barrier takes. A program may go on using what a framework has freed,
/// in a graph or a context that memlane cannot see, until that framework empties its cache or runs
/// out. So by default a barrier takes none of it.
struct Emptier {
  /// The one that is emptying its cache or running out, and gives up all that it has freed.
  const Framework* framework = nullptr;
  /// The others give theirs up too, except on the streams that are known to have live graphs.
  bool takes_from_others = false;
  /// If this is set when the barrier begins, it takes nothing from them after all.
  const std::atomic<bool>* unless = nullptr;
};

/// For a pause, for the end of a pool, and for a request that would otherwise fail.
inline constexpr Emptier kFromAllFrameworks{.takes_from_others = true};

}  // namespace memlane::detail
