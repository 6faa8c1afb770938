// The calls of a pool that is recorded, guarded, shared or under AddressSanitizer, or that notes
// call sites. They wrap the plain ones.
#include <algorithm>
#include <stdexcept>

#include <memlane/error.hpp>

#include "device/cpu/shadow.hpp"
#include "origin/site.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail {
namespace {

std::uint64_t number_of(const Stream& stream) noexcept {
  return reinterpret_cast<Address>(stream.native());
}

}  // namespace

inline bool PoolCore::is_recorded() {
  if (!is_watching(Watcher::recorder)) return false;
  if (!recording::is_introduced(stock_.ledger.subject)) [[unlikely]] {
    introduce();
  }
  return true;
}

recording::PoolFacts PoolCore::facts() {
  return {backend_.name(), to_string(kind()), limit().value_or(0)};
}

void PoolCore::introduce() noexcept {
  if (backend_.is_lost()) return;
  try {
    const std::vector<Inventory::Holding> blocks = inventory_.holdings();
    std::vector<recording::LiveRecord> live;
    live.reserve(blocks.size());
    for (const Inventory::Holding& block : blocks) {
      live.push_back({block.address,
                      {recording::kNoStream, block.bytes, kDefaultAlignment, block.scope,
                       block.site, block.name}});
    }
    recording::introduce(stock_.ledger.subject, facts(), reservations().current, live);
  } catch (const std::bad_alloc&) {
    // The pool's next call tries again.
  }
}

void* PoolCore::allocate_watched(std::size_t bytes, const Stream& stream, std::size_t alignment,
                                 ArenaState* arena, const Origin& given) {
  if (is_parents_) {
    throw std::invalid_argument(
        "allocate: the pool's shared memory is the parent process's to "
        "hand out; a forked child needs a pool of its own");
  }
  Origin origin = given;
  if (is_watching(Watcher::call_sites)) origin.site = find_site();
  const bool records = is_recorded();
  const recording::Request request{number_of(stream), bytes,       alignment,
                                   origin.scope,      origin.site, origin.name_or_empty()};
  void* pointer = nullptr;
  try {
    if (sentry_ && arena == nullptr) pointer = allocate_guarded(bytes, stream, alignment, origin);
    if (pointer == nullptr) {
      pointer = allocate_plainly(bytes, stream, alignment, arena, origin);
      if (tells_sanitizer_) show_sanitizer(reinterpret_cast<Address>(pointer), bytes, stream);
    }
  } catch (const OutOfMemory& error) {
    if (records) {
      recording::note_failure(stock_.ledger.subject, request, error.figures().free_bytes);
    }
    throw;
  }
  if (records) {
    recording::note_allocation(stock_.ledger.subject, reinterpret_cast<Address>(pointer), request);
  }
  return pointer;
}

void PoolCore::deallocate_watched(void* pointer, const Stream& stream, bool is_idle) {
  if (pointer == nullptr || backend_.is_lost() || is_parents_) return;
  const auto address = reinterpret_cast<Address>(pointer);
  const Stream& after = stream || is_idle ? stream : default_stream_;
  // The record comes first, before another thread can be given the address.
  note_free(address, after);
  if (sentry_ && release_guarded(address, after)) return;
  if (tells_sanitizer_) hide_from_sanitizer(address, after);
  is_idle ? deallocate_idle_plainly(pointer) : deallocate_plainly(pointer, stream);
}

void PoolCore::note_free(Address address, const Stream& stream) {
  if (is_recorded()) recording::note_free(stock_.ledger.subject, number_of(stream), address);
}

bool PoolCore::record_use_watched(Address address, Backend& backend, const Stream& stream) {
  if (is_recorded()) recording::note_use(stock_.ledger.subject, number_of(stream), address);
  return sentry_ && sentry_->record_use(address, backend, stream);
}

void PoolCore::note_size(Address address, std::size_t bytes, Origin origin, bool is_new) {
  if (!is_watching(Watcher::recorder)) return;
  // The introduction tells of the block as it is now.
  if (!recording::is_introduced(stock_.ledger.subject)) return introduce();
  if (!is_new) recording::note_free(stock_.ledger.subject, 0, address);
  recording::note_allocation(
      stock_.ledger.subject, address,
      {0, bytes, kDefaultAlignment, origin.scope, origin.site, origin.name_or_empty()});
}

void PoolCore::note_failure(std::size_t bytes, const Origin& origin, const OutOfMemory& error) {
  if (!is_recorded()) return;
  recording::note_failure(
      stock_.ledger.subject,
      {0, bytes, kDefaultAlignment, origin.scope, origin.site, origin.name_or_empty()},
      error.figures().free_bytes);
}

void PoolCore::note_rename(const void* pointer, std::string_view name) {
  if (backend_.is_lost() || !is_recorded()) return;
  recording::note_rename(stock_.ledger.subject, reinterpret_cast<Address>(pointer), name);
}

bool PoolCore::with_origin(const void* pointer, const std::function<void(Origin&)>& visit) {
  if (backend_.is_lost()) return false;
  const auto address = reinterpret_cast<Address>(pointer);
  return (sentry_ && sentry_->with_block(
                         address, [&](Origin& origin, std::size_t /*bytes*/) { visit(origin); })) ||
         with_block(address, [&](Block& block) { visit(block.origin); });
}

// Work that was queued before a block's free may still run after it, and after the block's reuse.
// So memory is forbidden only when none is pending.

void PoolCore::show_sanitizer(Address address, std::size_t bytes, const Stream& stream) {
  allow_access(address, bytes);
  if (settings_.pass_through || (stream && !backend_.known_idle(stream.native()))) return;
  forbid_access(address + bytes,
                align_up(std::max<std::size_t>(bytes, 1), kDefaultAlignment) - bytes);
}

void PoolCore::hide_from_sanitizer(Address address, const Stream& stream) {
  if (stream) {
    Caller caller;
    identify_for_free(caller, stream);
    if (!backend_.known_idle(stream.native())) return;
  }
  with_block(address, [&](const Block& block) {
    if (!block.uses && is_known_over(block.stamp)) forbid_access(address, block.requested);
  });
}

}  // namespace memlane::detail
