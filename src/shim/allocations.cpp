#include "shim/allocations.hpp"

#include <optional>

#include "shim/block_cache.hpp"
#include "shim/captures.hpp"
#include "shim/handover.hpp"
#include "shim/ordered_blocks.hpp"
#include "shim/pointer_calls.hpp"
#include "shim/process.hpp"
#include "shim/red_zones.hpp"
#include "shim/shortage.hpp"
#include "shim/source_lines.hpp"

namespace memlane::detail::shim {
namespace {

/// The driver rounds small blocks, and the rows of pitched ones, to this.
constexpr std::size_t kDriverAlignment = 512;
/// No machine has as much. The driver answers such requests, and the sizes here cannot wrap.
constexpr std::size_t kLargestRequest = std::size_t{1} << 48;

std::size_t round_up(std::size_t bytes, std::size_t multiple) noexcept {
  return (bytes + multiple - 1) / multiple * multiple;
}

bool is_servable(const BlockRequest& request) noexcept {
  return request.width != 0 && request.rows != 0 && request.width <= kLargestRequest / request.rows;
}

Need need_for(const BlockRequest& request, bool is_limited) noexcept {
  if (request.is_pinned()) return {.place = Need::kHost};
  return {is_servable(request) ? request.width * request.rows : SIZE_MAX, Need::kCurrentDevice,
          is_limited};
}

/// What the driver is asked for: in guard mode, more.
BlockRequest with_red_zone(BlockRequest request) noexcept {
  if (!settings().is_guarded) return request;
  if (request.call == BlockRequest::Call::pitched) {
    ++request.rows;
  } else {
    request.width += kLeastRedZone;
  }
  return request;
}

std::size_t charge_for(const BlockRequest& request) noexcept {
  const std::size_t bytes = round_up(request.width, kDriverAlignment) * request.rows;
  return bytes > kDriverPage / 2 ? round_up(bytes, kDriverPage) : bytes;
}

/// Serves a request from the cache, or else by `call`, which makes the program's call with those
/// sizes and gives a block's address and pitch. `answer` gives the program a cached block.
template <typename Call, typename Answer>
CUresult allocate(const BlockRequest& request, Call call, Answer answer) {
  DriverBlock block{is_servable(request) ? usable_context() : nullptr, request};
  if (block.context == nullptr) {
    return with_cache_given_back(need_for(request, false), [&] { return call(request, block); });
  }
  block.origin = program_origin();
  if (!settings().is_guarded && !is_any_capture_open()) {
    if (const auto cached = reuse_block(*block.context, request, block.origin)) {
      answer(*cached);
      return CUDA_SUCCESS;
    }
  }

  const BlockRequest asked = with_red_zone(request);
  Ledger& ledger = block.ledger();
  block.charge = charge_for(asked);
  const CUresult result = with_cache_given_back(need_for(request, true), [&] {
    if (!ledger.claim(block.charge)) return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult outcome = call(asked, block);
    if (outcome != CUDA_SUCCESS) ledger.unclaim(block.charge);
    return outcome;
  });
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    ledger.note_failure(request.width * request.rows, block.origin);
  }
  if (result != CUDA_SUCCESS) return result;

  if (request.call != BlockRequest::Call::pitched) block.pitch = request.width;
  block.forks_before = forks.load();
  if (settings().is_guarded) {
    block.zone_bytes = asked.rows != request.rows ? block.pitch : kLeastRedZone;
    paint_fresh(block);
  }
  try {
    add_block(block, Ledger::Source::driver);
    if (!request.is_pinned()) keep_headroom(*block.context, block.charge);
  } catch (const std::bad_alloc&) {
    // The block is the driver's own, and is right without the shim's records.
  }
  return CUDA_SUCCESS;
}

constinit std::atomic<bool> has_graphs{false};

/// Whether a wait for the current context is all that the driver's free would do for the program.
bool may_keep(const DriverBlock& block) {
  if (block.is_retired || settings().passes_through || has_green_contexts.load() ||
      usable_context() != block.context || !is_worth_keeping(block)) {
    return false;
  }
  if (block.request.is_pinned()) {
    return !has_several_contexts() && block.forks_before == forks.load();
  }
  if (has_graphs.load() && has_several_contexts()) return false;
  return !block.context->has_peers.load() && keep_headroom(*block.context, 0);
}

template <typename Call>
CUresult free_with_driver(const DriverBlock& block, Call call) {
  const CUresult result = call();
  if (result == CUDA_SUCCESS) {
    block.ledger().unclaim(block.charge);
  } else {
    add_block(block, Ledger::Source::failed_free);
  }
  return result;
}

template <typename Call>
CUresult free_block(Address address, bool is_pinned, Call call) {
  const std::optional<DriverBlock> block = take_block(address, is_pinned);
  if (!block) {
    release_if_idle(address);
    return call();
  }
  const bool is_kept = may_keep(*block) && wait_for_context();
  if (block->zone_bytes != 0) {
    if (!is_kept) {
      const Aside aside(block->context->handle);
      static_cast<void>(wait_for_context());
    }
    check_red_zone(*block);
    if (is_kept) paint_freed(*block);
  }
  if (!is_kept) return free_with_driver(*block, call);
  try {
    keep_block(*block);
  } catch (const std::bad_alloc&) {
    return free_with_driver(*block, call);
  }
  return CUDA_SUCCESS;
}

template <typename Call>
CUresult allocate_on_host(const BlockRequest& request, void** pointer, Call call) {
  if (pointer == nullptr) return call(request.width);
  return allocate(
      request,
      [&](const BlockRequest& asked, DriverBlock& block) {
        const CUresult result = call(asked.width);
        if (result == CUDA_SUCCESS) block.address = reinterpret_cast<Address>(*pointer);
        return result;
      },
      [&](const DriverBlock& block) { *pointer = reinterpret_cast<void*>(block.address); });
}

}  // namespace

CUresult allocate_device(Real<CUdeviceptr*, std::size_t> real, CUdeviceptr* address,
                         std::size_t bytes) {
  if (address == nullptr) return real(address, bytes);
  return allocate(
      {BlockRequest::Call::device, bytes},
      [&](const BlockRequest& asked, DriverBlock& block) {
        const CUresult result = real(address, asked.width);
        if (result == CUDA_SUCCESS) block.address = *address;
        return result;
      },
      [&](const DriverBlock& block) { *address = block.address; });
}

CUresult allocate_pitched(Real<CUdeviceptr*, std::size_t*, std::size_t, std::size_t, unsigned> real,
                          CUdeviceptr* address, std::size_t* pitch, std::size_t width,
                          std::size_t rows, unsigned element_bytes) {
  if (address == nullptr || pitch == nullptr) {
    return real(address, pitch, width, rows, element_bytes);
  }
  return allocate(
      {BlockRequest::Call::pitched, width, rows, element_bytes},
      [&](const BlockRequest& asked, DriverBlock& block) {
        const CUresult result = real(address, pitch, width, asked.rows, element_bytes);
        if (result != CUDA_SUCCESS) return result;
        block.address = *address;
        block.pitch = *pitch;
        return result;
      },
      [&](const DriverBlock& block) {
        *address = block.address;
        *pitch = block.pitch;
      });
}

CUresult allocate_pinned(Real<void**, std::size_t> real, void** pointer, std::size_t bytes) {
  return allocate_on_host({BlockRequest::Call::pinned, bytes}, pointer,
                          [&](std::size_t asked) { return real(pointer, asked); });
}

CUresult allocate_pinned_with_flags(Real<void**, std::size_t, unsigned> real, void** pointer,
                                    std::size_t bytes, unsigned flags) {
  return allocate_on_host({BlockRequest::Call::pinned_with_flags, bytes, 1, flags}, pointer,
                          [&](std::size_t asked) { return real(pointer, asked, flags); });
}

CUresult free_device(Real<CUdeviceptr> real, CUdeviceptr address) {
  if (has_ordered_blocks.load() && free_ordered(address, CU_STREAM_LEGACY)) return CUDA_SUCCESS;
  return free_block(address, false, [&] { return real(address); });
}

CUresult free_pinned(Real<void*> real, void* pointer) {
  return free_block(reinterpret_cast<Address>(pointer), true, [&] { return real(pointer); });
}

CUresult free_on_stream(CUstream meant, Real<CUdeviceptr, CUstream> real, CUdeviceptr address,
                        CUstream stream) {
  if (has_ordered_blocks.load() && free_ordered(address, meant)) return CUDA_SUCCESS;
  const auto call = [&] { return real(address, stream); };
  if (const auto block = take_block(address, false)) return free_with_driver(*block, call);
  release_if_idle(address);
  return call();
}

CUresult instantiate_graph(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f) {
  has_graphs.store(true);
  note_graph();
  return needing_memory(real, a, b, c, d, e, f);
}

}  // namespace memlane::detail::shim
