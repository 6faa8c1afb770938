// Pausing and resuming. `pause.hpp` says how paused memory is kept out of use.
#include <algorithm>
#include <set>
#include <stdexcept>
#include <utility>

#include <memlane/error.hpp>

#include "device/cpu/cpu_backend.hpp"
#include "device/cpu/work_queue.hpp"
#include "device/gpus.hpp"
#include "device/message.hpp"
#include "device/profiler_range.hpp"
#include "pool/page_copier.hpp"
#include "pool/pool_core.hpp"
#include "pool/registry.hpp"

namespace memlane::detail {
namespace {

std::string subject_of(std::string_view tag) { return tag.empty() ? "the whole pool" : quote(tag); }

/// The pool's lock is held.
std::size_t absent_bytes(const Pause& pause) noexcept {
  std::size_t bytes = 0;
  for (const auto& [address, each] : pause.pages) {
    if (each.page->is_absent) bytes += each.heap->page_bytes();
  }
  return bytes;
}

void start_saving(Pause& pause, PageCopier& copier) {
  for (auto& [address, each] : pause.pages) {
    each.saved = copier.allocate(each.heap->page_bytes());
    copier.start_saving(each.saved.get(), address, each.heap->page_bytes());
  }
  copier.seal();
}

}  // namespace

std::size_t PoolCore::pause(const PauseOptions& options) try {
  backend_.require_usable("pause");
  if (!has_pages()) throw std::logic_error("the pool has plain allocations, and not pages");
  if (sentry_) throw std::logic_error("the pool is in guard mode");
  const ProfilerRange range("pause", 0);
  finish_device();  // Before the mutex, which the work that it waits for may want.
  const std::lock_guard pausing(pausing_);
  if (has_pause(options.tag)) throw std::logic_error("it is paused already");
  finish_frees();
  trim(0);
  const Sublets sublets = list_sublets();

  PageCopier copier(backend_);
  std::list<Pause> made{Pause{options.tag}};
  const auto pause = made.begin();
  {
    const Guard guard(*this);
    pause->lane = &lanes_.open_captured();
    pauses_.splice(pauses_.end(), made);
  }
  try {
    {
      const Guard guard(*this);
      const Caller host(lanes_.host());
      choose_paused(*pause, stock_, lanes_, large_blocks_, sublets, stock_.begin_search(host));
      if (!options.tag.empty() && pause->blocks.empty() && pause->pages.empty()) {
        throw std::invalid_argument("no memory that could be paused has that tag");
      }
      mark_paused(pause->blocks);
    }
    if (options.keep_contents) start_saving(*pause, copier);
  } catch (...) {
    copier.abandon();
    end_pause(pause);
    throw;
  }
  for (auto next = pause->pages.begin(); next != pause->pages.end(); ++next) {
    const auto& [address, each] = *next;
    try {
      if (each.saved) copier.finish_saving(each.saved.get(), address, each.heap->page_bytes());
    } catch (...) {
      copier.abandon();
      if (next == pause->pages.begin()) {
        end_pause(pause);
        throw;
      }
      // Bringing back the pages that have gone could fail too. So the pause stands, and the rest of
      // its pages stay where they are.
      pause->pages.erase(next, pause->pages.end());
      break;
    }
    const Guard guard(*this);
    each.heap->evict(*each.page);
  }
  const Guard guard(*this);
  return absent_bytes(*pause);
} catch (...) {
  rethrow_within("pause: cannot pause " + subject_of(options.tag) + " on " + describe());
}

void PoolCore::resume(std::string_view tag) try {
  backend_.require_usable("resume");
  const std::lock_guard pausing(pausing_);
  const auto pause = [&] {
    const Guard guard(*this);
    if (const auto found = find_pause(tag); found != pauses_.end()) return found;
    std::string others;
    for (const Pause& other : pauses_) {
      others += (others.empty() ? "; paused: " : ", ") + subject_of(other.tag);
    }
    throw std::logic_error("it is not paused" + others);
  }();
  const ProfilerRange range("resume", 0);
  finish_frees();
  forget_freed(*pause);
  make_room_for(*pause);
  restore_pages(*pause);
  end_pause(pause);
} catch (...) {
  rethrow_within("resume: cannot resume " + subject_of(tag) + " on " + describe());
}

bool PoolCore::has_pause(std::string_view tag) {
  const Guard guard(*this, "is_paused");
  return find_pause(tag) != pauses_.end();
}

std::list<Pause>::iterator PoolCore::find_pause(std::string_view tag) noexcept {
  return std::ranges::find(pauses_, tag, &Pause::tag);
}

void PoolCore::add_subletter(std::weak_ptr<const Subletter> subletter) {
  const Guard guard(*this);
  std::erase_if(subletters_, [](const auto& each) { return each.expired(); });
  subletters_.push_back(std::move(subletter));
}

Sublets PoolCore::list_sublets() {
  const auto subletters = [&] {
    const Guard guard(*this);
    return subletters_;
  }();
  Sublets sublets;
  for (const auto& each : subletters) {
    if (const auto list = each.lock()) (*list)(sublets);
  }
  return sublets;
}

void PoolCore::finish_device() {
  if (WorkQueue::on_a_worker()) throw std::logic_error("a stream's work cannot wait for itself");
  static_cast<void>(list_sublets());  // Their owners know of other captures.
  {
    const Guard guard(*this);
    for (const Lane& lane : lanes_.all()) {
      if (lane.timeline.is_capturing()) throw CaptureError("a graph is being captured");
    }
  }
  finish_cpu_streams();  // A GPU's tasks run on them too.
  if (is_cpu_) return;
  // Another GPU may be copying from this one's memory, or reading it as a peer.
  for (int index = 0; index != count_gpus().count; ++index) {
    if (Gpu* gpu = Gpu::of(gpu_backend(index)); gpu->is_in_use()) gpu->synchronize_device();
  }
}

void PoolCore::finish_frees() {
  Events events;
  {
    const Guard guard(*this);
    find_pending(events);
  }
  for (const auto& event : events) event->synchronize();
}

void PoolCore::forget_freed(Pause& pause) {
  // Their addresses may serve others once their pages have gone.
  std::erase_if(pause.blocks, [&](const Interval& block) {
    if (with_block(block.begin, [](const Block& /*live*/) {})) return false;
    unmark_paused(block);
    return true;
  });
  std::set<PagedHeap*> heaps;
  for (const auto& [address, each] : pause.pages) heaps.insert(each.heap);
  std::map<Address, PausedPage> gone;  // It outlives the lock.
  const Guard guard(*this);
  const Caller host(lanes_.host());
  const Order order = stock_.begin_search(host);
  for (const ArenaState& arena : stock_.arenas.all()) {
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

void PoolCore::make_room_for(const Pause& pause) {
  OutOfMemory::Figures figures;
  const auto fits = [&] {
    figures.free_bytes = stock_.ledger.available();
    const Guard guard(*this);
    figures.requested_bytes = absent_bytes(pause);
    figures.live_bytes = count().live_bytes;
    figures.reserved_bytes = stock_.ledger.reserved;
    figures.limit = stock_.limit;
    return figures.requested_bytes == 0 ||
           (figures.requested_bytes <= figures.free_bytes &&
            figures.reserved_bytes + figures.requested_bytes <= figures.limit.value_or(SIZE_MAX));
  };
  if (fits()) return;
  trim(0);
  if (fits()) return;
  if (reclaim(Caller(lanes_.host()))) trim(0);
  trim_pools_beside(*this);
  if (fits()) return;
  throw OutOfMemory("out of memory: it needs " + describe_bytes(figures.requested_bytes) +
                        "; reserved " + describe_bytes(figures.reserved_bytes) + ", free " +
                        describe_bytes(figures.free_bytes) + ", " +
                        (figures.limit ? "limit " + describe_bytes(*figures.limit) : "no limit"),
                    figures);
}

void PoolCore::restore_pages(Pause& pause) {
  PageCopier copier(backend_);
  try {
    for (const auto& [address, each] : pause.pages) {
      const std::size_t bytes = each.heap->page_bytes();
      if (const Guard guard(*this); each.page->is_absent) {
        if (stock_.ledger.reserved + bytes > stock_.limit.value_or(SIZE_MAX)) {
          throw OutOfMemory("out of memory: others have taken the room under the limit");
        }
        each.heap->restore(*each.page);
      }
      if (each.saved) copier.start_restoring(address, each.saved.get(), bytes);
    }
    copier.finish();
  } catch (...) {
    copier.abandon();
    const Guard guard(*this);
    for (const auto& [address, each] : pause.pages) each.heap->evict(*each.page);
    throw;
  }
}

void PoolCore::end_pause(std::list<Pause>::iterator pause) noexcept {
  std::list<Pause> ended;  // It outlives the lock.
  const Guard guard(*this);
  for (const Interval& block : pause->blocks) unmark_paused(block);
  lanes_.close_captured(*pause->lane);
  ended.splice(ended.end(), pauses_, pause);
}

}  // namespace memlane::detail
