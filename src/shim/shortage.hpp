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
/// Whether a GPU's pool has that device's own memory.
[[nodiscard]] bool holds_memory_of(const PoolCore& pool, int device) noexcept;
/// Gives back what is idle in both, and leaves the frameworks their caches.
void give_back_idle();

/// What a call asks of the driver.
struct Need {
  static constexpr int kCurrentDevice = -1;
  static constexpr int kHost = -2;

  std::size_t least_bytes = 0;
  int place = kCurrentDevice;  ///< Or a device's number.
  bool is_limited = false;     ///< It counts towards the ledger's limit.
};

/// Empties the frameworks' caches on the need's device too. False, with nothing done, if that could
/// not be enough: a graph that the shim knows nothing about may still use what they hold.
bool take_from_frameworks(Need need);

/// Makes a call, and for as long as it runs out of memory, again with more given back.
template <typename Call>
CUresult with_cache_given_back(Need need, const Call& call) {
  CUresult result = call();
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  give_back_idle();
  result = call();
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  // Another thread may have emptied their caches, and still be giving the memory back.
  if (!take_from_frameworks(need)) give_back_idle();
  return call();
}

// The handlers of the calls that need nothing else of the shim.

/// It needs an unknown amount of the current device's memory.
CUresult needing_memory(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f);
/// It needs at least as much as its second argument says.
CUresult needing_bytes(Untyped real, Word a, Word bytes, Word c, Word d, Word e, Word f);
CUresult needing_host_memory(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f);

/// A launch may need memory too, and the shim does not see launches. So nothing stays idle on a
/// device that is nearly full, and then this is false. `growth` was just taken from the driver, and
/// the context is current.
bool keep_headroom(ProgramContext& context, std::size_t growth);

/// That of the current context's device memory, or null.
[[nodiscard]] Ledger* current_device_ledger();

CUresult get_memory_info(Real<std::size_t*, std::size_t*> real, std::size_t* free,
                         std::size_t* total);

}  // namespace memlane::detail::shim
