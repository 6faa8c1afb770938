// The contexts that a program has created beside a GPU's primary one, as PyCUDA does.
//
// They share only memory with it, so a barrier must wait in each, on whichever thread it is made.
// The driver crashes on the handle of one that was destroyed, and does not announce that. So each
// gets an allocation, which goes with it, and about which it is safe to ask.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>

#include "base/function_ref.hpp"
#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// It is thread-safe.
class OtherContexts {
 public:
  explicit OtherContexts(const Context& primary) noexcept : primary_(primary) {}

  /// Remembers the current context, which is on this GPU and is not the primary one. It is legal
  /// during any capture.
  void note_current();
  /// False once `for_each` has found them all destroyed.
  [[nodiscard]] bool any() const noexcept { return any_.load(std::memory_order_acquire); }
  /// Calls `visit` with each of them current in turn, and no lock held.
  void for_each(FunctionRef visit);

 private:
  using Id = unsigned long long;  // NOLINT(google-runtime-int): the driver's type

  struct Known {
    CUcontext handle = nullptr;
    CUdeviceptr marker = 0;
    Id marker_id = 0;  ///< A later allocation may get its address, but never this.
  };

  [[nodiscard]] bool is_current_green() const;
  /// Zero if nothing is allocated there.
  [[nodiscard]] Id buffer_id(CUdeviceptr address) const noexcept;
  /// It needs the lock.
  void forget_destroyed() noexcept;

  const Context& primary_;
  std::mutex mutex_;
  std::map<Id, Known> known_;
  std::atomic<bool> any_{false};
};

}  // namespace memlane::detail::cuda
