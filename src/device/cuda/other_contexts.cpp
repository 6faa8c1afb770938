#include "device/cuda/other_contexts.hpp"

#include "base/at_scope_end.hpp"

namespace memlane::detail::cuda {

std::shared_ptr<const void> OtherContexts::use_current() {
  const Driver& driver = primary_.driver();
  CUcontext handle = current_context(primary_);
  Id id = 0;
  primary_.check(driver.cuCtxGetId(handle, &id), "cuCtxGetId");

  const std::lock_guard guard(mutex_);
  if (green_.contains(id)) return nullptr;
  if (!known_.contains(id)) {
    const RelaxedScope relaxed(primary_);
    if (is_current_green()) {
      green_.insert(id);
      return nullptr;
    }
    std::erase_if(known_, [&](const auto& entry) { return is_destroyed(entry.second); });
    void* marker = nullptr;
    primary_.check(driver.cuMemHostAlloc(&marker, 1, 0), "cuMemHostAlloc");
    const auto address = reinterpret_cast<CUdeviceptr>(marker);
    known_.emplace(id, Known{handle, address, buffer_id(address)});
  }
  Known& context = known_.at(id);
  context.is_in_use = true;
  any_.store(true, std::memory_order_release);
  return context.uses;
}

void OtherContexts::drain() {
  if (!any_in_use()) return;
  const RelaxedScope relaxed(primary_);
  const std::lock_guard guard(mutex_);
  bool any_left = false;
  for (auto& [id, context] : known_) {
    if (!context.is_in_use) continue;
    const bool exists = !is_destroyed(context);
    const bool stays_in_use = exists && context.uses.use_count() > 1;
    if (exists) drain(context);
    context.is_in_use = stays_in_use;
    any_left = any_left || stays_in_use;
  }
  any_.store(any_left, std::memory_order_release);
}

void OtherContexts::drain(const Known& context) const {
  const CurrentScope current(primary_, context.handle);
  try {
    drain_current_context(primary_);
  } catch (const DeviceError& error) {
    if (!means_gone(error.code())) throw;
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

}  // namespace memlane::detail::cuda
