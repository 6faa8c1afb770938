#include "shim/context_calls.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "shim/block_cache.hpp"
#include "shim/contexts.hpp"
#include "shim/handover.hpp"
#include "shim/page_cache.hpp"
#include "shim/shortage.hpp"

namespace memlane::detail::shim {
namespace {

template <typename Matches>
ProgramContext* find_context(Matches matches) {
  const std::vector<ProgramContext*> contexts = live_contexts();
  const auto found = std::ranges::find_if(contexts, matches);
  return found != contexts.end() ? *found : nullptr;
}

/// Null until the program has retained it. The handle outlasts a reset.
constinit std::array<std::atomic<CUcontext>, Ledger::kMostDevices> primary_handles{};

ProgramContext* primary_of(CUdevice device) {
  return find_context([&](const ProgramContext* each) {
    if (each->device != device) return false;
    CUcontext known = primary_handles.at(static_cast<std::size_t>(device)).load();
    return known != nullptr ? each->handle == known : each->is_primary.load();
  });
}

/// Makes a call that may destroy `context`, and asks `has_ended` afterwards.
template <typename Call, typename HasEnded>
CUresult end_context(ProgramContext* context, Call call, HasEnded has_ended) {
  if (context == nullptr) return call();
  release_idle_pages(context->device);
  check_guards(*context);
  // Another thread must not release an idle block that has just gone, and whose address is reused.
  const std::lock_guard guard(releasing_mutex());
  const CUresult result = call();
  if (has_ended(result)) note_end(*context);
  return result;
}

bool is_success(CUresult result) { return result == CUDA_SUCCESS; }

}  // namespace

CUresult create_context_on(CUdevice device, Word context, const std::function<CUresult()>& call) {
  const CUresult result = with_cache_given_back({.place = device}, call);
  if (result != CUDA_SUCCESS) return result;
  end_handovers();
  if (ProgramContext* made = context_with(*reinterpret_cast<CUcontext*>(context))) {
    made->is_primary.store(false);
  }
  return result;
}

CUresult create_green_context(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f) {
  has_green_contexts.store(true);
  return with_cache_given_back({.place = static_cast<CUdevice>(c)},
                               [&] { return real(a, b, c, d, e, f); });
}

CUresult destroy_context(Real<CUcontext> real, CUcontext handle) {
  return end_context(
      find_context([&](auto* each) { return each->handle == handle; }),
      [&] { return real(handle); }, is_success);
}

CUresult detach_context(Real<CUcontext> real, CUcontext handle) {
  // The context must be current, and stays so unless this was its last use.
  return end_context(
      find_context([&](auto* each) { return each->handle == handle; }),
      [&] { return real(handle); },
      [&](CUresult result) {
        CUcontext current = nullptr;
        calls().cuCtxGetCurrent(&current);
        return result == CUDA_SUCCESS && current != handle;
      });
}

CUresult retain_primary(Real<CUcontext*, CUdevice> real, CUcontext* handle, CUdevice device) {
  const CUresult result =
      with_cache_given_back({.place = device}, [&] { return real(handle, device); });
  if (result != CUDA_SUCCESS || device >= Ledger::kMostDevices) return result;
  primary_handles.at(static_cast<std::size_t>(device)).store(*handle);
  note_context(*handle);
  return result;
}

CUresult release_primary(Real<CUdevice> real, CUdevice device) {
  return end_context(
      primary_of(device), [&] { return real(device); },
      [&](CUresult /*result*/) {
        unsigned flags = 0;
        int is_active = 0;
        calls().cuDevicePrimaryCtxGetState(device, &flags, &is_active);
        return is_active == 0;
      });
}

CUresult reset_primary(Real<CUdevice> real, CUdevice device) {
  return end_context(
      primary_of(device), [&] { return real(device); }, is_success);
}

CUresult enable_peer_access(Real<CUcontext, unsigned> real, CUcontext peer, unsigned flags) {
  const CUresult result = with_cache_given_back({}, [&] { return real(peer, flags); });
  if (result != CUDA_SUCCESS) return result;
  if (ProgramContext* owner = context_with(peer)) owner->has_peers.store(true);
  return result;
}

}  // namespace memlane::detail::shim
