// The contexts that a program has created beside a GPU's primary one, as PyCUDA does.
//
// They share only memory with it, so a barrier must wait in each, on whichever thread it is made.
// The driver crashes on the handle of one that was destroyed, and does not announce that. So each
// gets an allocation, which goes with it, and about which it is safe to ask. Nor may one be used
// during its destruction, so it is left alone once no memory is in use there.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// It is thread-safe.
class OtherContexts {
 public:
  using Id = unsigned long long;  // NOLINT(google-runtime-int): the driver's type

  struct Created {
    Id id = 0;
    CUcontext handle = nullptr;
    CUdeviceptr marker = 0;
    Id marker_id = 0;  ///< A later allocation may get its address, but never this.
  };

  explicit OtherContexts(const Context& primary) noexcept : primary_(primary) {}

  /// The current context, which is on this GPU and is not the primary one, is in use until the
  /// first `drain` after the result and `graph` have gone. Null for a green one. It is legal in any
  /// capture, and waits for no `drain`.
  [[nodiscard]] std::shared_ptr<const Created> use_current(
      const std::weak_ptr<const void>& graph = {});
  [[nodiscard]] bool any_in_use() const noexcept { return any_.load(std::memory_order_acquire); }
  [[nodiscard]] bool is_destroyed(const Created& context) const noexcept {
    return buffer_id(context.marker) != context.marker_id;
  }
  /// Waits for the work of each one that is in use.
  void drain();

 private:
  struct Known {
    void forget_dead_graphs();

    std::shared_ptr<const Created> context;  ///< Each use has a copy.
    std::vector<std::weak_ptr<const void>> graphs = {};
    bool is_in_use = false;
    bool ends_with_drain = false;  ///< It has had no user since the `drain` under way began.
  };

  /// Those that are in use.
  [[nodiscard]] std::vector<Created> begin_drain();
  void drain(const Created& context) const;
  void end_drain();
  [[nodiscard]] bool is_current_green() const;
  /// Zero if nothing is allocated there.
  [[nodiscard]] Id buffer_id(CUdeviceptr address) const noexcept;

  const Context& primary_;
  std::mutex draining_;  // So that no thread is still in a context when its use ends.
  std::mutex mutex_;     // For the rest. It is taken second.
  std::map<Id, Known> known_;
  std::set<Id> green_;
  std::atomic<bool> any_{false};
};

}  // namespace memlane::detail::cuda
