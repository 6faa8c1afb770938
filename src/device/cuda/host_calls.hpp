// Host functions queued on GPU streams.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// A function runs on a driver thread, where CUDA may not be called. What it holds (a buffer, say)
/// may call CUDA as it is destroyed, so that is left to the next `sweep`.
class HostCalls {
 public:
  /// `work` does not throw.
  void enqueue(const Context& context, CUstream stream, std::function<void()> work);
  /// Destroys the functions that have run. No lock may be held.
  void sweep() noexcept;
  [[nodiscard]] bool any_pending() const noexcept { return pending_ != 0; }

 private:
  struct Call {
    std::function<void()> work;
    HostCalls* owner;
    Call* next;
  };

  static void CUDA_CB run(void* argument) noexcept;

  std::atomic<Call*> finished_{nullptr};
  std::atomic<std::size_t> pending_{0};
};

}  // namespace memlane::detail::cuda
