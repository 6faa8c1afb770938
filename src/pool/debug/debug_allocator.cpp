#include "pool/debug/debug_allocator.hpp"

#include <stdexcept>

#include "pool/debug/asan_marks.hpp"

namespace memlane::detail {

DebugAllocator::DebugAllocator(PoolState& pool, StreamResolver& streams, Allocator& allocator,
                               Deallocator& deallocator, GuardedAllocator* guarded,
                               Reports& reports) noexcept
    : pool_(pool),
      streams_(streams),
      allocator_(allocator),
      deallocator_(deallocator),
      guarded_(guarded),
      reports_(reports),
      recorder_(pool, reports),
      tells_sanitizer_(pool.is_cpu && !pool.own_source && has_address_sanitizer()),
      is_always_on_(tells_sanitizer_ || guarded != nullptr ? 1 : 0) {}

void* DebugAllocator::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment,
                               ArenaState* arena, const Origin& given) {
  if (is_parents_) {
    throw std::invalid_argument(
        "allocate: the pool's shared memory is the parent process's to "
        "hand out; a forked child needs a pool of its own");
  }
  const Origin origin = with_call_site(given);
  return recorder_.record(bytes, stream, alignment, origin, [&] {
    const std::optional<void*> guarded = guarded_ != nullptr && arena == nullptr
                                             ? guarded_->allocate(bytes, stream, alignment, origin)
                                             : std::nullopt;
    void* pointer =
        guarded ? *guarded : allocator_.allocate(bytes, stream, alignment, arena, origin);
    if (pointer == nullptr) reports_.fail(bytes, alignment, origin);
    if (tells_sanitizer_ && !guarded) {
      mark_allocated(pool_, reinterpret_cast<Address>(pointer), bytes, stream);
    }
    return pointer;
  });
}

void DebugAllocator::deallocate(void* pointer, const Stream& stream) {
  if (unwrap(pointer, stream ? stream : pool_.default_stream)) {
    deallocator_.deallocate(pointer, stream);
  }
}

void DebugAllocator::deallocate_idle(void* pointer) {
  if (unwrap(pointer, {})) deallocator_.deallocate_idle(pointer);
}

bool DebugAllocator::unwrap(void* pointer, const Stream& after) {
  if (pointer == nullptr || pool_.backend.is_lost() || is_parents_) return false;
  const auto address = reinterpret_cast<Address>(pointer);
  recorder_.note_free(address, after);
  if (guarded_ != nullptr && guarded_->deallocate(address, after)) return false;
  if (tells_sanitizer_) mark_freed(pool_, streams_, address, after);
  return true;
}

void DebugAllocator::record_use(const void* pointer, const Stream& stream, Joining joining) {
  const auto address = reinterpret_cast<Address>(pointer);
  bool is_guarded = false;
  if (guarded_ != nullptr) {
    CallContext call;
    is_guarded =
        guarded_->blocks().record_use(address, call, streams_.for_use(call, stream, joining));
  }
  if (!is_guarded) deallocator_.record_use(pointer, stream, joining);
  recorder_.note_use(address, stream);
}

std::vector<std::string> DebugAllocator::check_guards() {
  pool_.backend.require_usable("check_guards");
  if (guarded_ == nullptr) throw std::logic_error("check_guards: the pool is not in guard mode");
  guarded_->blocks().check(true);
  return guarded_->blocks().take_faults();
}

void DebugAllocator::check_guards_at_end() noexcept {
  try {
    if (guarded_ != nullptr && !pool_.backend.is_lost() && !is_parents_) {
      guarded_->blocks().check(false);
    }
  } catch (const std::exception&) {
    // The device has failed or shut down, which the program has heard of by itself.
  }
}

void DebugAllocator::note_fork() noexcept {
  if (pool_.settings.kind != MemoryKind::shared) return;
  is_parents_ = true;
  is_always_on_ = 1;
}

}  // namespace memlane::detail
