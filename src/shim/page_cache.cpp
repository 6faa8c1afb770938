#include "shim/page_cache.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <span>
#include <type_traits>
#include <utility>

#include "base/immortal.hpp"
#include "shim/handover.hpp"
#include "shim/mapped_pages.hpp"
#include "shim/process.hpp"
#include "shim/shortage.hpp"
#include "shim/source_lines.hpp"

namespace memlane::detail::shim {
namespace {

constinit std::atomic<bool> follows_pages{false};
constinit std::atomic<bool> has_multicast{false};
/// The types of handle that the driver last refused. JAX may ask for those before every buffer, and
/// nothing should be given up to make room for that.
constinit std::atomic<int> refused_handle_types{-1};
/// The page that this thread has just made, which its next reservation is taken to be for.
constinit thread_local PageId newest_page = 0;

struct PageCache {
  std::mutex mutex;
  MappedPages pages{idle_pages};
};

PageCache& page_cache() {
  static constinit Immortal<PageCache> instance;
  return instance.get([] { return new PageCache; });
}

/// Runs `action` on the pages, under their lock. If none is followed it gives false, or zero.
template <typename Action, typename Result = std::invoke_result_t<Action, MappedPages&>>
Result with_pages(Action action) {
  if (!follows_pages.load()) return Result();
  PageCache& cache = page_cache();
  const std::lock_guard guard(cache.mutex);
  return action(cache.pages);
}

bool should_follow_pages() {
  if (has_multicast.load() || settings().passes_through) return false;
  if (follows_pages.load()) return true;
  const std::string allocator = jax_allocator();
  if (allocator != "platform" && allocator != "address") return false;
  static_cast<void>(page_cache());
  follows_pages.store(true);
  return true;
}

bool is_plain_page(const CUmemAllocationProp* properties, int device) noexcept {
  return properties != nullptr && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
         properties->location.id == device && properties->allocFlags.usage == 0 &&
         properties->win32HandleMetaData == nullptr;
}

Need need_for(std::size_t bytes, const CUmemAllocationProp* properties) noexcept {
  const bool is_on_device =
      properties != nullptr && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return {bytes, is_on_device ? properties->location.id : Need::kHost};
}

/// The page whose range is just that, and the program's. Any other there is settled.
MappedPage* page_at(MappedPages& pages, Address address, std::size_t bytes) noexcept {
  MappedPage* page = pages.overlapping(address, bytes);
  if (page != nullptr && page->address == address && page->bytes == bytes &&
      page->program.has_range) {
    return page;
  }
  pages.settle_overlapping(address, bytes);
  return nullptr;
}

bool has_grant(const MappedPage::State& state, const CUmemAccessDesc& grant) noexcept {
  return std::ranges::any_of(state.access, [&](const CUmemAccessDesc& each) {
    return each.location.id == grant.location.id && each.flags == grant.flags;
  });
}

void add_grant(MappedPage::State& state, const CUmemAccessDesc& grant) {
  std::erase_if(state.access, [&](auto& each) { return each.location.id == grant.location.id; });
  state.access.push_back(grant);
}

}  // namespace

CUresult create_page(Real<PageId*, std::size_t, const CUmemAllocationProp*, Flags> real,
                     PageId* handle, std::size_t bytes, const CUmemAllocationProp* properties,
                     Flags flags) {
  const auto call = [&] { return real(handle, bytes, properties, flags); };
  ProgramContext* context = should_follow_pages() ? usable_context() : nullptr;
  if (context == nullptr || handle == nullptr || flags != 0 || bytes > context->capacity ||
      !is_plain_page(properties, context->device)) {
    return with_cache_given_back(need_for(bytes, properties), call);
  }
  Ledger& ledger = context->device_ledger;
  const int handle_types = properties->requestedHandleTypes;
  const bool needs_room = handle_types != refused_handle_types.load();
  const bool is_reused = with_pages([&](MappedPages& pages) {
    if (const MappedPage* page = pages.reuse(bytes, *properties)) {
      newest_page = *handle = page->handle;
      return true;
    }
    while (needs_room && ledger.is_over_budget(bytes)) {
      MappedPage* oldest = pages.oldest_idle(context->device);
      if (oldest == nullptr) break;
      pages.settle(*oldest);
    }
    return false;
  });
  if (is_reused) return CUDA_SUCCESS;

  if (needs_room) make_room_beside_pools(context->device);
  const CUresult result = with_cache_given_back({bytes, context->device, true}, [&] {
    if (!ledger.claim(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult outcome = call();
    if (outcome != CUDA_SUCCESS) ledger.unclaim(bytes);
    return outcome;
  });
  if (result == CUDA_ERROR_OUT_OF_MEMORY) ledger.note_failure(bytes, program_origin());
  if (result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_NOT_SUPPORTED) {
    refused_handle_types.store(handle_types);
  }
  if (result != CUDA_SUCCESS) return result;
  if (!needs_room) refused_handle_types.store(-1);
  with_pages([&](MappedPages& pages) {
    pages.add({newest_page = *handle, bytes, *properties, &ledger});
  });
  keep_headroom(*context, bytes);
  return result;
}

CUresult release_page(Real<PageId> real, PageId handle) {
  const bool is_deferred = with_pages([&](MappedPages& pages) {
    MappedPage* page = pages.with_handle(handle);
    if (page == nullptr) return false;
    if (!page->program.has_handle || has_multicast.load()) {
      pages.settle(*page);
      return false;
    }
    page->program.has_handle = false;
    pages.note_given_up(*page);
    return true;
  });
  return is_deferred ? CUDA_SUCCESS : real(handle);
}

CUresult reserve_range(Real<CUdeviceptr*, std::size_t, std::size_t, CUdeviceptr, Flags> real,
                       CUdeviceptr* address, std::size_t bytes, std::size_t alignment,
                       CUdeviceptr hint, Flags flags) {
  const auto call = [&] { return real(address, bytes, alignment, hint, flags); };
  const bool is_served = with_pages([&](MappedPages& pages) {
    MappedPage* page = pages.with_handle(std::exchange(newest_page, 0));
    if (hint != 0) pages.settle_overlapping(hint, bytes);
    if (page == nullptr || address == nullptr || hint != 0 || flags != 0 || page->bytes != bytes ||
        !page->program.has_handle || page->program.has_range) {
      return false;
    }
    if (!page->driver.has_range) {
      if (call() != CUDA_SUCCESS) return false;
      pages.set_range(*page, *address);
    } else if (alignment == 0 ||
               (std::has_single_bit(alignment) && page->address % alignment == 0)) {
      *address = page->address;
    } else {
      return false;
    }
    return page->program.has_range = true;
  });
  return is_served ? CUDA_SUCCESS : call();
}

CUresult free_range(Real<CUdeviceptr, std::size_t> real, CUdeviceptr address, std::size_t bytes) {
  const bool is_deferred = with_pages([&](MappedPages& pages) {
    MappedPage* page = page_at(pages, address, bytes);
    if (page == nullptr) return false;
    if (page->program.has_mapping) {
      pages.settle(*page);
      return false;
    }
    page->program.has_range = false;
    pages.note_given_up(*page);
    return true;
  });
  return is_deferred ? CUDA_SUCCESS : real(address, bytes);
}

CUresult map_page(Real<CUdeviceptr, std::size_t, std::size_t, PageId, Flags> real,
                  CUdeviceptr address, std::size_t bytes, std::size_t offset, PageId handle,
                  Flags flags) {
  const auto call = [&] { return real(address, bytes, offset, handle, flags); };
  const Origin origin = follows_pages.load() ? program_origin() : Origin{};
  const bool is_served = with_pages([&](MappedPages& pages) {
    MappedPage* page = page_at(pages, address, bytes);
    if (page != nullptr && page->handle == handle && page->program.has_handle &&
        !page->program.has_mapping && offset == 0 && flags == 0 &&
        (page->driver.has_mapping || call() == CUDA_SUCCESS)) {
      pages.set_mapped(*page, true);
      page->ledger->note_allocation(
          address, {bytes, bytes, origin},
          page->was_reused ? Ledger::Source::cache : Ledger::Source::driver);
      return true;
    }
    if (page != nullptr) pages.settle(*page);
    if (MappedPage* other = pages.with_handle(handle)) pages.settle(*other);
    return false;
  });
  return is_served ? CUDA_SUCCESS : call();
}

CUresult unmap_page(Real<CUdeviceptr, std::size_t> real, CUdeviceptr address, std::size_t bytes) {
  const bool is_deferred = with_pages([&](MappedPages& pages) {
    MappedPage* page = page_at(pages, address, bytes);
    if (page == nullptr) return false;
    if (!page->program.has_mapping || has_multicast.load()) {
      pages.settle(*page);
      return false;
    }
    page->ledger->note_free(address);
    pages.set_mapped(*page, false);
    return true;
  });
  return is_deferred ? CUDA_SUCCESS : real(address, bytes);
}

CUresult set_page_access(Real<CUdeviceptr, std::size_t, const CUmemAccessDesc*, std::size_t> real,
                         CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* grants,
                         std::size_t count) {
  const auto call = [&] { return real(address, bytes, grants, count); };
  const bool is_served = with_pages([&](MappedPages& pages) {
    MappedPage* page = page_at(pages, address, bytes);
    if (page == nullptr) return false;
    const std::span<const CUmemAccessDesc> wanted(grants, grants != nullptr ? count : 0);
    const auto is_for_gpu = [](auto& each) {
      return each.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    };
    const auto is_granted = [&](auto& each) { return has_grant(page->driver, each); };
    if (!page->program.has_mapping || wanted.empty() || !std::ranges::all_of(wanted, is_for_gpu) ||
        (!std::ranges::all_of(wanted, is_granted) && call() != CUDA_SUCCESS)) {
      pages.settle(*page);
      return false;
    }
    for (const CUmemAccessDesc& grant : wanted) {
      add_grant(page->driver, grant);
      add_grant(page->program, grant);
    }
    return true;
  });
  return is_served ? CUDA_SUCCESS : with_cache_given_back({}, call);
}

CUresult export_page(Untyped real, Word a, Word handle, Word c, Word d, Word e, Word f) {
  with_pages([&](MappedPages& pages) {
    if (MappedPage* page = pages.with_handle(handle)) pages.settle(*page);
  });
  return real(a, handle, c, d, e, f);
}

CUresult join_multicast(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f) {
  has_multicast.store(true);
  return real(a, b, c, d, e, f);
}

void release_page_at(Address address) {
  with_pages([&](MappedPages& pages) {
    MappedPage* page = pages.overlapping(address, 1);
    if (page != nullptr && !page->program.has_mapping) pages.settle(*page);
  });
}

void retire_page_at(Address address) {
  with_pages([&](MappedPages& pages) { pages.settle_overlapping(address, 1); });
}

void release_idle_pages(int device) noexcept {
  with_pages([&](MappedPages& pages) { pages.settle_unused(device); });
}

std::size_t idle_page_bytes(int device) noexcept {
  return with_pages([&](MappedPages& pages) { return pages.idle_bytes(device); });
}

}  // namespace memlane::detail::shim
