// Resuming: finding room for a pause's pages, and bringing them back.
#include <map>
#include <set>
#include <stdexcept>

#include <memlane/error.hpp>

#include "device/message.hpp"
#include "device/profiler_range.hpp"
#include "pool/page_copier.hpp"
#include "pool/pauses.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail {
namespace {

[[noreturn]] void throw_shortage(const OutOfMemory::Figures& figures) {
  throw OutOfMemory("out of memory: it needs " + describe_bytes(figures.requested_bytes) +
                        "; reserved " + describe_bytes(figures.reserved_bytes) + ", free " +
                        describe_bytes(figures.free_bytes) + ", " +
                        (figures.limit ? "limit " + describe_bytes(*figures.limit) : "no limit"),
                    figures);
}

}  // namespace

void Pauses::resume(std::string_view tag) try {
  pool_.backend_.require_usable("resume");
  const ProfilerRange range("resume", 0);
  if (is_unsettled(tag) && !is_awaited_by_pauses() && pauser_ != std::this_thread::get_id()) {
    const std::lock_guard after_that_pause(pausing_);
  }
  static_cast<void>(find_settled(tag));  // A mistake is reported without a wait.
  finish_frees();
  std::unique_lock changing(changing_);
  auto pause = find_settled(tag);
  forget_freed(*pause);
  if (const auto figures = shortage_for(*pause)) {
    const std::size_t needed = figures->requested_bytes;
    const auto has_room = [&] {
      // What is given back meanwhile may be among the paused blocks.
      const std::lock_guard guard(changing_);
      const auto current = find_settled(tag);
      forget_freed(*current);
      return !shortage_for(*current);
    };
    changing.unlock();
    static_cast<void>(pool_.reclaim_chain().run(
        {.bytes = needed, .attempt = std::ref(has_room), .may_call_back = false, .is_live = true}));
    changing.lock();
    pause = find_settled(tag);
  }
  try {
    if (const auto figures = shortage_for(*pause)) throw_shortage(*figures);
    restore_pages(*pause);
  } catch (const OutOfMemory& error) {
    const std::size_t needed = [&] {
      const PoolCore::Guard guard(pool_);
      return absent_bytes(*pause);
    }();
    pool_.note_failure(needed, current_origin(), error);
    throw;
  }
  end(pause);
} catch (...) {
  rethrow_within("resume: cannot resume " + subject_of(tag) + " on " + pool_.describe());
}

bool Pauses::is_unsettled(std::string_view tag) {
  const PoolCore::Guard guard(pool_);
  return unsettled_ != nullptr && unsettled_->tag == tag;
}

std::list<Pause>::iterator Pauses::find_settled(std::string_view tag) {
  const PoolCore::Guard guard(pool_);
  if (const auto found = find(tag); found != pauses_.end()) {
    if (&*found == unsettled_) throw std::logic_error("it is still being paused");
    return found;
  }
  std::string others;
  for (const Pause& other : pauses_) {
    others += (others.empty() ? "; paused: " : ", ") + subject_of(other.tag);
  }
  throw std::logic_error("it is not paused" + others);
}

void Pauses::forget_freed(Pause& pause) {
  // Their addresses may serve others once their pages have gone.
  std::erase_if(pause.blocks, [&](const Interval& block) {
    if (pool_.with_block(block.begin, [](const Block& /*live*/) {})) return false;
    unmark_paused(block);
    return true;
  });
  std::set<PagedHeap*> heaps;
  for (const auto& [address, each] : pause.pages) heaps.insert(each.heap);
  std::map<Address, PausedPage> gone;  // It outlives the lock.
  const PoolCore::Guard guard(pool_);
  const Order order = pool_.stock_.begin_search();
  for (const ArenaState& arena : pool_.stock_.arenas.all()) {
    if (!arena.has_graphs()) continue;
    // What is free there is still the scratch of some graph.
    arena.graphs.for_each_heap([&](Heap& heap) { heaps.erase(static_cast<PagedHeap*>(&heap)); });
  }
  for (PagedHeap* heap : heaps) {
    for (const Address address : heap->release_absent(pause.lane->timeline, order)) {
      gone.insert(pause.pages.extract(address));
    }
  }
}

std::optional<OutOfMemory::Figures> Pauses::shortage_for(const Pause& pause) {
  OutOfMemory::Figures figures;
  figures.free_bytes = pool_.stock_.ledger.available();
  const PoolCore::Guard guard(pool_);
  figures.requested_bytes = absent_bytes(pause);
  figures.live_bytes = pool_.count().live_bytes;
  figures.reserved_bytes = pool_.stock_.ledger.reserved;
  figures.limit = pool_.stock_.limit;
  const bool fits =
      figures.requested_bytes <= figures.free_bytes &&
      figures.reserved_bytes + figures.requested_bytes <= figures.limit.value_or(SIZE_MAX);
  if (fits || figures.requested_bytes == 0) return std::nullopt;
  return figures;
}

void Pauses::restore_pages(Pause& pause) {
  PageCopier copier(pool_.backend_);
  try {
    for (const auto& [address, each] : pause.pages) {
      const std::size_t bytes = each.heap->page_bytes();
      if (const PoolCore::Guard guard(pool_); each.page->is_absent) {
        if (pool_.stock_.ledger.reserved + bytes > pool_.stock_.limit.value_or(SIZE_MAX)) {
          throw OutOfMemory("out of memory: others have taken the room under the limit");
        }
        each.heap->restore(*each.page);
      }
      if (each.saved) copier.start_restoring(address, each.saved.get(), bytes);
    }
    copier.finish();
  } catch (...) {
    copier.abandon();
    const PoolCore::Guard guard(pool_);
    for (const auto& [address, each] : pause.pages) each.heap->evict(*each.page);
    throw;
  }
}

}  // namespace memlane::detail
