// Idle memory is free memory: to the program, to the driver, and to memlane's pools beside it.
#pragma once

#include <cstddef>
#include <functional>

#include "pool/streams/framework.hpp"
#include "shim/contexts.hpp"

namespace memlane::detail {
class PoolCore;
}

namespace memlane::detail::shim {

/// Gives the driver what is idle in the shim. It may wait for devices.
void give_back_caches();
/// Gives the driver what is idle in the pools of GPUs that are `wanted`. It may wait for devices.
void empty_gpu_pools(Emptier emptier, const std::function<bool(PoolCore&)>& wanted);
/// Does both, and leaves the frameworks their caches.
void give_back_idle();
/// Empties those too. False if no pool serves a framework.
bool take_from_frameworks();

/// Makes a call, and for as long as it runs out of memory, again with more given back.
template <typename Call>
CUresult with_cache_given_back(Call call) {
  CUresult result = call();
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  give_back_idle();
  result = call();
  return result == CUDA_ERROR_OUT_OF_MEMORY && take_from_frameworks() ? call() : result;
}

inline CUresult needing_memory(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f) {
  return with_cache_given_back([&] { return real(a, b, c, d, e, f); });
}

/// A launch may need memory too, and the shim does not see launches. So nothing stays idle on a
/// device that is nearly full, and then this is false. `growth` was just taken from the driver, and
/// the context is current.
bool keep_headroom(ProgramContext& context, std::size_t growth);

/// That of the current context's device memory, or null.
[[nodiscard]] Ledger* current_device_ledger();

CUresult get_memory_info(Real<std::size_t*, std::size_t*> real, std::size_t* free,
                         std::size_t* total);

}  // namespace memlane::detail::shim
