#include <iterator>

#include <memlane/error.hpp>

#include "integrations/allocator_state.hpp"
#include "pool/paused_addresses.hpp"

namespace memlane::detail::framework {
namespace {

/// The innermost scope that holds both; zero for none.
ScopeId common_scope(ScopeId left, const ScopeNode* right) {
  for (const ScopeNode* one = left != 0 ? &scope_with(left) : nullptr; one != nullptr;
       one = one->parent) {
    for (const ScopeNode* other = right; other != nullptr; other = other->parent) {
      if (one == other) return one->id;
    }
  }
  return 0;
}

}  // namespace

bool PausableSegments::are_wanted() const noexcept {
  const PoolCore& core = allocator_.state().core;
  return current_scope() != nullptr && core.state.heaps.backing == Backing::pages && !core.guarded;
}

void* PausableSegments::allocate(std::size_t bytes) {
  Allocator::State& state = allocator_.state();
  const std::shared_ptr<ArenaState> fresh = state.core.create_arena();
  {
    const PoolLock lock(state.core.state);
    fresh->framework = &state;
  }
  std::unique_lock lock(state.mutex);
  const auto arena = state.arenas.try_emplace(current_origin().scope, fresh).first->second;
  lock.unlock();
  void* segment = nullptr;
  try {
    const ReclaimChain::Bypass bypass;
    segment = state.core.allocate(bytes, {}, kGrain, arena.get(), current_origin());
    const auto begin = reinterpret_cast<Address>(segment);
    const std::lock_guard guard(state.mutex);
    state.pausable.emplace(begin, begin + bytes);
    state.has_pausable = true;
    state.segment_bytes += bytes;
  } catch (const std::bad_alloc&) {
    state.core.deallocate_idle(segment);
    return nullptr;
  }
  state.count();
  return segment;
}

bool PausableSegments::deallocate(void* segment) {
  Allocator::State& state = allocator_.state();
  std::unique_lock lock(state.mutex);
  const auto entry = state.pausable.extract(reinterpret_cast<Address>(segment));
  decltype(state.arenas) unused;  // It outlives the lock.
  if (state.pausable.empty()) unused.swap(state.arenas);
  lock.unlock();
  if (entry.empty()) return false;
  state.segment_bytes -= entry.mapped() - entry.key();
  state.core.state.backend.drain();
  state.core.deallocate_idle(segment);
  // A trim takes from the arenas first.
  const std::size_t reserved = state.core.reports.reservations().current;
  state.core.reclaimer.trim(reserved - std::min(reserved, entry.mapped() - entry.key()));
  return true;
}

bool PausableSegments::admit(const void* block) {
  const std::optional<AddressRange> segment = find(block);
  bool is_admitted = true;
  if (!segment) return is_admitted;
  // A pause chooses its blocks under the same lock.
  allocator_.state().core.state.with_block(segment->begin, [&](Block& whole) {
    is_admitted = !is_paused(*segment);
    if (is_admitted) whole.origin.scope = common_scope(whole.origin.scope, current_scope());
  });
  return is_admitted;
}

std::optional<AddressRange> PausableSegments::find(const void* inside) const {
  Allocator::State& state = allocator_.state();
  if (!state.has_pausable) return std::nullopt;
  const auto address = reinterpret_cast<Address>(inside);
  const std::lock_guard guard(state.mutex);
  const auto above = state.pausable.upper_bound(address);
  if (above == state.pausable.begin() || std::prev(above)->second <= address) return std::nullopt;
  return AddressRange{std::prev(above)->first, std::prev(above)->second};
}

std::vector<AddressRange> PausableSegments::all() const {
  std::vector<AddressRange> segments;
  const std::lock_guard guard(allocator_.state().mutex);
  segments.reserve(allocator_.state().pausable.size());
  for (const auto& [begin, end] : allocator_.state().pausable) segments.push_back({begin, end});
  return segments;
}

bool PausableSegments::is_paused(AddressRange range) noexcept { return detail::is_paused(range); }

}  // namespace memlane::detail::framework
