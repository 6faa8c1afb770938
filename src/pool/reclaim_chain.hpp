// What a pool does between a request that does not fit and its failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "base/spin_lock.hpp"
#include "pool/streams/framework.hpp"

namespace memlane::detail {

/// A request that has not fitted.
struct Shortage {
  std::size_t bytes = 0;
  /// Tries the request again, and is true if it has been served.
  std::function<bool()> attempt;
  const Framework* framework = nullptr;  ///< Whose request it is, if any.
  bool may_take_holes = false;           ///< It is for one block of the main heaps.
  bool may_call_back = true;  ///< Cleared once the program's callback has nothing more to give.
  bool is_live = false;       ///< The bytes may be among those that the pool counts as live.
  bool may_shrink = false;    ///< They are for blocks that a barrier may show to have been freed.
  int fruitless = 0;  ///< Callback calls that freed blocks but did not lower the live bytes.
  int round = 0;      ///< How often the whole chain has been gone through.
};

/// Steps that each free some memory and try the request again, cheapest first. It is thread-safe,
/// and holds no lock while a step runs.
class ReclaimChain {
 public:
  enum class Rank : std::uint8_t {
    quarantine,     ///< Guard mode's freed blocks.
    early_parking,  ///< Activations, if the live blocks alone leave no room.
    withheld,  ///< What the asking framework has freed, which its own allocator releases first.
    callback,  ///< The program's own caches.
    pending_frees,     ///< Idle memory, and memory whose work has an event.
    barrier,           ///< Memory whose work has none.
    frameworks,        ///< What a framework caches outside the pool.
    other_frameworks,  ///< What they have freed, which their own allocators would not give up.
    parking,           ///< Activations, which go to the host until the backward pass.
    eviction,          ///< Live blocks, which go to the host.
  };
  enum class Outcome : std::uint8_t {
    served,
    go_on,
    go_round,  ///< The step could do more once the others have had their turn.
  };
  using Step = std::function<Outcome(Shortage&)>;

  /// While one lives, this thread's requests fail without any step. It is for calls made under
  /// another library's lock, whose caller reclaims once that is released.
  class Bypass {
   public:
    Bypass() noexcept;
    ~Bypass();
    Bypass(const Bypass&) = delete;
    Bypass& operator=(const Bypass&) = delete;
  };

  /// The step is taken for as long as the result is held, and may be running when it is dropped.
  [[nodiscard]] std::shared_ptr<const Step> add(Rank rank, Step step);
  /// Whether the request was served.
  [[nodiscard]] bool run(Shortage shortage);

  [[nodiscard]] SpinLock& lock() noexcept { return lock_; }

 private:
  /// A rank, and a number that keeps the steps of that rank in the order that they came.
  using Position = std::pair<Rank, std::uint64_t>;

  /// The first step after `place`, to which it is moved; null at the end. It needs no memory.
  [[nodiscard]] std::shared_ptr<const Step> next(Position& place);

  SpinLock lock_;
  std::map<Position, std::weak_ptr<const Step>> steps_;
  std::uint64_t added_ = 0;
};

}  // namespace memlane::detail
