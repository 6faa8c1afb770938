#include "device/cuda/other_contexts.hpp"

#include "base/at_scope_end.hpp"

namespace memlane::detail::cuda {

void OtherContexts::note_current() {
  static constinit thread_local Id noted_last = 0;
  const Driver& driver = primary_.driver();
  Known current;
  Id id = 0;
  primary_.check(driver.cuCtxGetCurrent(&current.handle), "cuCtxGetCurrent");
  primary_.check(driver.cuCtxGetId(current.handle, &id), "cuCtxGetId");
  if (id == noted_last) return;

  const RelaxedScope relaxed(primary_);
  const std::lock_guard guard(mutex_);
  if (!known_.contains(id) && !is_current_green()) {
    forget_destroyed();
    void* marker = nullptr;
    primary_.check(driver.cuMemHostAlloc(&marker, 1, 0), "cuMemHostAlloc");
    current.marker = reinterpret_cast<CUdeviceptr>(marker);
    current.marker_id = buffer_id(current.marker);
    known_.emplace(id, current);
    any_.store(true, std::memory_order_release);
  }
  noted_last = id;
}

void OtherContexts::for_each(FunctionRef visit) {
  for (Id last = 0; any();) {
    std::unique_lock lock(mutex_);
    forget_destroyed();
    const auto next = known_.upper_bound(last);
    if (next == known_.end()) return;
    last = next->first;
    const CurrentScope current(primary_, next->second.handle);
    lock.unlock();
    visit();
  }
}

bool OtherContexts::is_current_green() const {
  const Driver& driver = primary_.driver();
  if (driver.cuStreamGetGreenCtx == nullptr) return false;
  // Asking about the null stream could ruin a capture.
  CUstream stream = nullptr;
  primary_.check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  const AtScopeEnd destroy([&] { driver.cuStreamDestroy(stream); });
  void* green = nullptr;
  primary_.check(driver.cuStreamGetGreenCtx(stream, &green), "cuStreamGetGreenCtx");
  return green != nullptr;
}

OtherContexts::Id OtherContexts::buffer_id(CUdeviceptr address) const noexcept {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
  Id id = 0;
  void* value = &id;
  primary_.driver().cuPointerGetAttributes(1, &attribute, &value, address);
  return id;
}

void OtherContexts::forget_destroyed() noexcept {
  std::erase_if(known_, [&](const auto& entry) {
    return buffer_id(entry.second.marker) != entry.second.marker_id;
  });
  any_.store(!known_.empty(), std::memory_order_release);
}

}  // namespace memlane::detail::cuda
