#include "device/cuda/host_calls.hpp"

#include <memory>
#include <utility>

namespace memlane::detail::cuda {

void HostCalls::enqueue(const Context& context, CUstream stream, std::function<void()> work) {
  sweep();
  auto call = std::make_unique<Call>(Call{std::move(work), this, nullptr});
  const CurrentScope current(context);
  ++pending_;
  const CUresult result = context.driver().cuLaunchHostFunc(stream, run, call.get());
  if (result != CUDA_SUCCESS) --pending_;
  context.check(result, "cuLaunchHostFunc");
  static_cast<void>(call.release());
}

void HostCalls::sweep() noexcept {
  if (finished_.load(std::memory_order_relaxed) == nullptr) return;
  Call* next = finished_.exchange(nullptr, std::memory_order_acquire);
  while (next != nullptr) delete std::exchange(next, next->next);
}

void CUDA_CB HostCalls::run(void* argument) noexcept {
  auto* call = static_cast<Call*>(argument);
  call->work();
  --call->owner->pending_;
  std::atomic<Call*>& finished = call->owner->finished_;
  call->next = finished.load(std::memory_order_relaxed);
  while (!finished.compare_exchange_weak(call->next, call, std::memory_order_release)) {
  }
}

}  // namespace memlane::detail::cuda
