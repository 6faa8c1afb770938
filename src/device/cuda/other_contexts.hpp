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

#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// It is thread-safe.
class OtherContexts {
 public:
  explicit OtherContexts(const Context& primary) noexcept : primary_(primary) {}

  /// The current context, which is on this GPU and is not the primary one, is in use until the
  /// first `drain` after the result has gone. Null for a green one. It is legal in any capture.
  [[nodiscard]] std::shared_ptr<const void> use_current();
  [[nodiscard]] bool any_in_use() const noexcept { return any_.load(std::memory_order_acquire); }
  /// Waits for the work of each one that is in use.
  void drain();

 private:
  using Id = unsigned long long;  // NOLINT(google-runtime-int): the driver's type

  struct Known {
    CUcontext handle = nullptr;
    CUdeviceptr marker = 0;
    Id marker_id = 0;  ///< A later allocation may get its address, but never this.
    std::shared_ptr<const void> uses = std::make_shared<char>();
    bool is_in_use = false;
  };

  void drain(const Known& context) const;
  [[nodiscard]] bool is_current_green() const;
  /// Zero if nothing is allocated there.
  [[nodiscard]] Id buffer_id(CUdeviceptr address) const noexcept;
  [[nodiscard]] bool is_destroyed(const Known& context) const noexcept {
    return buffer_id(context.marker) != context.marker_id;
  }

  const Context& primary_;
  std::mutex mutex_;
  std::map<Id, Known> known_;
  std::set<Id> green_;
  std::atomic<bool> any_{false};
};

}  // namespace memlane::detail::cuda
