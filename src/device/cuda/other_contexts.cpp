#include "device/cuda/other_contexts.hpp"

#include "base/at_scope_end.hpp"

namespace memlane::detail::cuda {

void OtherContexts::Known::forget_dead_graphs() {
  std::erase_if(graphs, [](const auto& graph) { return graph.expired(); });
}

std::shared_ptr<const OtherContexts::Created> OtherContexts::use_current(
    const std::weak_ptr<const void>& graph) {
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
    std::erase_if(known_, [&](const auto& entry) { return is_destroyed(*entry.second.context); });
    void* marker = nullptr;
    primary_.check(driver.cuMemHostAlloc(&marker, 1, 0), "cuMemHostAlloc");
    const auto address = reinterpret_cast<CUdeviceptr>(marker);
    known_.emplace(
        id, Known{std::make_shared<Created>(Created{id, handle, address, buffer_id(address)})});
  }
  Known& known = known_.at(id);
  if (!graph.expired()) {
    known.forget_dead_graphs();
    known.graphs.push_back(graph);
  }
  known.is_in_use = true;
  known.ends_with_drain = false;
  any_.store(true, std::memory_order_release);
  return known.context;
}

void OtherContexts::drain() {
  if (!any_in_use()) return;
  const RelaxedScope relaxed(primary_);
  const std::lock_guard guard(draining_);
  for (const Created& context : begin_drain()) {
    if (!is_destroyed(context)) drain(context);
  }
  end_drain();
}

std::vector<OtherContexts::Created> OtherContexts::begin_drain() {
  std::vector<Created> in_use;
  const std::lock_guard guard(mutex_);
  for (auto& [id, known] : known_) {
    if (!known.is_in_use) continue;
    in_use.push_back(*known.context);
    known.forget_dead_graphs();
    const bool has_users = known.context.use_count() > 1 || !known.graphs.empty();
    known.ends_with_drain = !has_users || is_destroyed(*known.context);
  }
  return in_use;
}

void OtherContexts::drain(const Created& context) const {
  const CurrentScope current(primary_, context.handle);
  try {
    drain_current_context(primary_);
  } catch (const DeviceError& error) {
    if (!primary_.owner().is_fatal(error.code())) throw;  // One that has failed has no work left.
  }
}

void OtherContexts::end_drain() {
  const std::lock_guard guard(mutex_);
  bool any_left = false;
  for (auto& [id, known] : known_) {
    if (known.ends_with_drain) known.is_in_use = false;
    any_left = any_left || known.is_in_use;
  }
  any_.store(any_left, std::memory_order_release);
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
