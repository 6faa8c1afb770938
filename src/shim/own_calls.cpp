#include "shim/own_calls.hpp"

#include <cstdint>
#include <map>
#include <mutex>
#include <new>

#include "base/immortal.hpp"
#include "shim/handover.hpp"
#include "shim/page_cache.hpp"
#include "shim/process.hpp"
#include "shim/shortage.hpp"

namespace memlane::detail::shim {
namespace {

/// The pools' chunks by their addresses, or their pages by their handles, under a limit.
class PoolCharges {
 public:
  /// `call` makes one and writes its key. It fails as the driver does if that would pass the limit.
  template <typename Key, typename Call>
  CUresult make(Ledger& ledger, std::size_t bytes, const Key* key, Call call) {
    Charges alone{{0, {&ledger, bytes}}};  // Nothing can fail after the call.
    if (!ledger.claim_for_pool(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    const CUresult result = call();
    if (result != CUDA_SUCCESS) {
      ledger.unclaim_for_pool(bytes);
      return result;
    }
    auto node = alone.extract(alone.begin());
    node.key() = *key;
    const std::lock_guard guard(mutex_);
    charges_.insert(std::move(node));
    return result;
  }

  void retain(std::uint64_t key) {
    const std::lock_guard guard(mutex_);
    if (const auto found = charges_.find(key); found != charges_.end()) ++found->second.references;
  }

  /// It comes before the driver's call, so that no other thread has been given the key.
  void release(std::uint64_t key) {
    const std::lock_guard guard(mutex_);
    const auto found = charges_.find(key);
    if (found == charges_.end() || --found->second.references != 0) return;
    found->second.ledger->unclaim_for_pool(found->second.bytes);
    charges_.erase(found);
  }

 private:
  struct Charge {
    Ledger* ledger;
    std::size_t bytes;
    std::size_t references = 1;
  };
  using Charges = std::map<std::uint64_t, Charge>;

  std::mutex mutex_;
  Charges charges_;
};

struct AllPoolCharges {
  PoolCharges chunks;
  PoolCharges pages;
};

AllPoolCharges& pool_charges() {
  static constinit Immortal<AllPoolCharges> instance;
  watch_forks();
  return instance.get([] { return new AllPoolCharges; });
}

bool has_joint_limit() noexcept { return settings().has_limit() && !is_forked.load(); }

template <typename Call>
CUresult without_exceptions(Call call) noexcept {
  try {
    return call();
  } catch (const std::exception&) {
    return CUDA_ERROR_OUT_OF_MEMORY;  // Of the host.
  }
}

/// The pools give up their own idle memory, so only the shim's is given back here.
template <typename Call>
CUresult with_idle_given_back(Call call) {
  const CUresult result = call();
  if (result != CUDA_ERROR_OUT_OF_MEMORY || is_forked.load()) return result;
  give_back_caches();
  return call();
}

CUresult own_memory_info(std::size_t* free, std::size_t* total) noexcept {
  if (is_forked.load()) return calls().cuMemGetInfo(free, total);
  return without_exceptions([&] { return get_memory_info(calls().cuMemGetInfo, free, total); });
}

CUresult own_allocate(CUdeviceptr* address, std::size_t bytes) noexcept {
  const auto call = [&] { return calls().cuMemAlloc(address, bytes); };
  return without_exceptions([&] {
    Ledger* ledger = has_joint_limit() ? current_device_ledger() : nullptr;
    return with_idle_given_back([&] {
      return ledger != nullptr ? pool_charges().chunks.make(*ledger, bytes, address, call) : call();
    });
  });
}

CUresult own_free(CUdeviceptr address) noexcept {
  return without_exceptions([&] {
    if (has_joint_limit()) pool_charges().chunks.release(address);
    return calls().cuMemFree(address);
  });
}

CUresult own_create(PageId* handle, std::size_t bytes, const CUmemAllocationProp* properties,
                    Flags flags) noexcept {
  const auto call = [&] { return calls().cuMemCreate(handle, bytes, properties, flags); };
  return without_exceptions([&] {
    const int device = properties->location.id;
    const bool is_on_gpu = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                           device < Ledger::kMostDevices && !is_forked.load();
    if (is_on_gpu && idle_page_bytes(device) >= kLeastHandedOver) release_idle_pages(device);
    return with_idle_given_back([&] {
      if (!is_on_gpu || !has_joint_limit()) return call();
      return pool_charges().pages.make(Ledger::of(device, MemoryKind::device), bytes, handle, call);
    });
  });
}

CUresult own_retain(PageId* handle, void* address) noexcept {
  return without_exceptions([&] {
    const CUresult result = calls().cuMemRetainAllocationHandle(handle, address);
    if (result == CUDA_SUCCESS && has_joint_limit()) pool_charges().pages.retain(*handle);
    return result;
  });
}

CUresult own_release(PageId handle) noexcept {
  return without_exceptions([&] {
    if (has_joint_limit()) pool_charges().pages.release(handle);
    return calls().cuMemRelease(handle);
  });
}

}  // namespace

void* own_form_of(void* function) noexcept {
  const auto swap = [&](auto real, decltype(real) own) {
    if (function == reinterpret_cast<void*>(real)) function = reinterpret_cast<void*>(own);
  };
  swap(calls().cuMemGetInfo, own_memory_info);
  swap(calls().cuMemAlloc, own_allocate);
  swap(calls().cuMemFree, own_free);
  swap(calls().cuMemCreate, own_create);
  swap(calls().cuMemRetainAllocationHandle, own_retain);
  swap(calls().cuMemRelease, own_release);
  return function;
}

}  // namespace memlane::detail::shim
