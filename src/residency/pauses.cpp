#include "residency/pauses.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <memlane/error.hpp>

#include "base/at_scope_end.hpp"
#include "base/message.hpp"
#include "base/profiler_range.hpp"
#include "device/cpu/work_queue.hpp"
#include "pool/pool_core.hpp"
#include "pool/transfer_calls.hpp"
#include "residency/finish_devices.hpp"
#include "residency/page_copier.hpp"
#include "residency/readable_pause.hpp"

namespace memlane::detail {
namespace {

void start_saving(Pause& pause, PageCopier& copier) {
  for (auto& [address, each] : pause.pages) {
    copier.start_saving(each.saved.get(), address, each.heap->page_bytes());
  }
  copier.seal();
}

[[noreturn]] void throw_shortage(const OutOfMemory::Figures& figures) {
  throw OutOfMemory("out of memory: it needs " + describe_bytes(figures.requested_bytes) +
                        "; reserved " + describe_bytes(figures.reserved_bytes) + ", free " +
                        describe_bytes(figures.free_bytes) + ", " +
                        (figures.limit ? "limit " + describe_bytes(*figures.limit) : "no limit"),
                    figures);
}

}  // namespace

Pauses& Pauses::of(PoolCore& core, const char* operation) {
  const PoolLock lock(core.state, operation);
  if (!core.residency) core.residency = std::make_unique<Pauses>(core);
  return static_cast<Pauses&>(*core.residency);
}

std::string Pauses::subject_of(std::string_view tag) {
  return tag.empty() ? "the whole pool" : quote(tag);
}

bool Pauses::is_awaited_by_pauses() noexcept {
  return WorkQueue::on_a_worker() || TransferCall::is_on_this_thread();
}

std::size_t Pauses::evicted_bytes(const Pause& pause) noexcept {
  std::size_t bytes = 0;
  for (const auto& [address, each] : pause.pages) {
    if (each.page->is_evicted) bytes += each.heap->page_bytes();
  }
  return bytes;
}

std::size_t Pauses::pause(const PauseOptions& options) try {
  if (pool_.heaps.backing != Backing::pages)
    throw std::logic_error("the pool has plain allocations, and not pages");
  if (core_.guarded) throw std::logic_error("the pool is in guard mode");
  const ProfilerRange range("pause", 0);
  if (pauser_ == std::this_thread::get_id()) {
    throw std::logic_error("this thread is in the middle of another pause");
  }
  finish_device();  // Before the mutexes, which the work that it waits for may want.
  const std::lock_guard pausing(pausing_);
  pauser_ = std::this_thread::get_id();
  const AtScopeEnd leave([&] { pauser_ = std::thread::id(); });
  if (has(options.tag)) throw std::logic_error("it is paused already");
  finish_frees();
  const std::set<Address> kept = call_hooks();
  std::unique_lock changing(changing_);
  core_.reclaimer.trim(0);

  PageCopier copier(pool_.backend);
  const auto pause = mark(options.tag, kept);
  try {
    settle(*pause, options.keep_contents ? &copier : nullptr, changing);
    if (options.keep_contents) start_saving(*pause, copier);
  } catch (...) {
    copier.abandon();
    end(pause);
    throw;
  }
  for (auto next = pause->pages.begin(); next != pause->pages.end(); ++next) {
    const auto& [address, each] = *next;
    try {
      if (each.saved) copier.finish_saving(each.saved.get(), address, each.heap->page_bytes());
    } catch (...) {
      copier.abandon();
      if (next == pause->pages.begin()) {
        end(pause);
        throw;
      }
      // Bringing back the pages that have gone could fail too. So the pause stands, and the rest of
      // its pages stay where they are.
      report_current_exception("saving paused memory, of which some stays on the device");
      pause->pages.erase(next, pause->pages.end());
      break;
    }
    const PoolLock lock(pool_);
    each.heap->evict(*each.page);
  }
  if (pause->is_readable) expose(*pause);
  const PoolLock lock(pool_);
  return evicted_bytes(*pause);
} catch (...) {
  rethrow_within("pause: cannot pause " + subject_of(options.tag) + " on " + pool_.describe());
}

std::list<Pause>::iterator Pauses::mark(const std::string& tag, const std::set<Address>& kept) {
  std::list<Pause> made{Pause{tag}};
  const auto pause = made.begin();
  {
    const PoolLock lock(pool_);
    pause->context = &pool_.contexts.open_manual();
    pauses_.splice(pauses_.end(), made);
    unsettled_ = &*pause;
  }
  try {
    const PoolLock lock(pool_);
    choose_paused(*pause, pool_.heaps, pool_.contexts, pool_.large_blocks, kept,
                  pool_.heaps.begin_search());
    if (!tag.empty() && pause->blocks.empty() && pause->pages.empty()) {
      throw std::invalid_argument("no memory that could be paused has that tag");
    }
    mark_paused(pause->blocks);
  } catch (...) {
    end(pause);
    throw;
  }
  return pause;
}

std::vector<Address> Pauses::blocks() {
  std::vector<Address> addresses;
  const PoolLock lock(pool_);
  for (const Pause& pause : pauses_) {
    for (const AddressRange& block : pause.blocks) addresses.push_back(block.begin);
  }
  return addresses;
}

bool Pauses::has(std::string_view tag) {
  const PoolLock lock(pool_);
  return find(tag) != pauses_.end();
}

std::list<Pause>::iterator Pauses::find(std::string_view tag) noexcept {
  return std::ranges::find(pauses_, tag, &Pause::tag);
}

void Pauses::add_hook(std::weak_ptr<const PauseHook> hook) {
  const PoolLock lock(pool_);
  std::erase_if(hooks_, [](const auto& each) { return each.expired(); });
  hooks_.push_back(std::move(hook));
}

std::set<Address> Pauses::call_hooks() {
  const auto hooks = [&] {
    const PoolLock lock(pool_);
    return hooks_;
  }();
  std::set<Address> kept;
  for (const auto& each : hooks) {
    if (const auto hook = each.lock()) (*hook)(kept);
  }
  return kept;
}

void Pauses::require_no_capture() {
  static_cast<void>(call_hooks());  // Their owners know of other captures.
  const PoolLock lock(pool_);
  for (const StreamContext& context : pool_.contexts.all()) {
    if (context.timeline.is_capturing()) throw CaptureError("a graph is being captured");
  }
}

void Pauses::finish_device() {
  if (is_awaited_by_pauses()) {
    throw std::logic_error("a stream's work or a transfer cannot wait for itself");
  }
  require_no_capture();
  // One may begin during the wait for the CPU's streams.
  finish_devices(pool_, core_.reclaimer, [this] { require_no_capture(); });
}

void Pauses::finish_users() {
  if (!is_awaited_by_pauses()) {
    finish_transfer_calls();
  }
  finish_device();  // It refuses such a thread.
}

void Pauses::settle(Pause& pause, const PageCopier* copier,
                    std::unique_lock<std::mutex>& changing) {
  // The work that is awaited here may resume another tag, and so may the out-of-memory callback of
  // the pool that the host copies come from.
  changing.unlock();
  finish_users();
  pause.is_readable = copier != nullptr && save_in_host_pages(pause, pool_);
  for (auto& [address, each] : pause.pages) {
    if (copier != nullptr && !each.saved) each.saved = copier->allocate(each.heap->page_bytes());
  }
  changing.lock();
  const PoolLock lock(pool_);
  unsettled_ = nullptr;
}

void Pauses::finish_frees() {
  for (const auto& event : core_.reclaimer.find_pending({}).events) event->synchronize();
}

void Pauses::forget_other_threads() noexcept {
  std::construct_at(&pausing_);
  std::construct_at(&changing_);
  pauser_ = std::thread::id();
  unsettled_ = nullptr;
}

void Pauses::end_all() noexcept {
  try {
    if (std::ranges::any_of(pauses_, &Pause::is_readable))
      core_.reclaimer.pass_barrier(kFromAllFrameworks);
  } catch (const std::exception&) {
    // The device has failed, and runs nothing more.
  }
  while (!pauses_.empty()) end(pauses_.begin());
}

void Pauses::end(std::list<Pause>::iterator pause) noexcept {
  std::list<Pause> ended;  // It outlives the lock.
  const PoolLock lock(pool_);
  for (const AddressRange& block : pause->blocks) unmark_paused(block);
  pool_.contexts.close_manual(*pause->context);
  if (unsettled_ == &*pause) unsettled_ = nullptr;
  ended.splice(ended.end(), pauses_, pause);
}

void Pauses::resume(std::string_view tag) try {
  const ProfilerRange range("resume", 0);
  if (is_unsettled(tag) && !is_awaited_by_pauses() && pauser_ != std::this_thread::get_id()) {
    const std::lock_guard after_that_pause(pausing_);
  }
  static_cast<void>(find_settled(tag));  // A mistake is reported without a wait.
  const AtScopeEnd after_failure([&] { expose_again(tag); });
  finish_readers(tag);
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
    static_cast<void>(pool_.reclaim_chain.run({.bytes = needed,
                                               .attempt = std::ref(has_room),
                                               .may_call_back = false,
                                               .is_live = true,
                                               .may_shrink = true}));
    changing.lock();
    pause = find_settled(tag);
  }
  try {
    if (const auto figures = shortage_for(*pause)) throw_shortage(*figures);
    restore_pages(*pause);
  } catch (const OutOfMemory& error) {
    const std::size_t needed = [&] {
      const PoolLock lock(pool_);
      return evicted_bytes(*pause);
    }();
    core_.debug.recorder().note_failure(needed, current_origin(), error);
    throw;
  }
  end(pause);
} catch (...) {
  rethrow_within("resume: cannot resume " + subject_of(tag) + " on " + pool_.describe());
}

void Pauses::finish_readers(std::string_view tag) {
  if (!pool_.heaps.spill) return;
  {
    const std::lock_guard changing(changing_);
    const Pause& pause = *find_settled(tag);
    if (!pause.is_readable) return;
    for (const AddressRange& block : pause.blocks) set_readable(block, false);
  }
  finish_users();
}

void Pauses::expose_again(std::string_view tag) noexcept {
  if (!pool_.heaps.spill) return;
  const std::lock_guard changing(changing_);
  Pause* readable = [&] {
    const PoolLock lock(pool_);
    const auto pause = find(tag);
    const bool is_there = pause != pauses_.end() && &*pause != unsettled_ && pause->is_readable;
    return is_there ? &*pause : nullptr;
  }();
  if (readable != nullptr) expose(*readable);
}

bool Pauses::is_unsettled(std::string_view tag) {
  const PoolLock lock(pool_);
  return unsettled_ != nullptr && unsettled_->tag == tag;
}

std::list<Pause>::iterator Pauses::find_settled(std::string_view tag) {
  const PoolLock lock(pool_);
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
  conceal(pause);
  // Their addresses may serve others once their pages have gone.
  std::erase_if(pause.blocks, [&](const AddressRange& block) {
    if (pool_.with_block(block.begin, [](const Block& /*live*/) {})) return false;
    unmark_paused(block);
    return true;
  });
  std::set<PagedHeap*> heaps;
  for (const auto& [address, each] : pause.pages) heaps.insert(each.heap);
  std::map<Address, PausedPage> gone;  // It outlives the lock.
  const PoolLock lock(pool_);
  const ReuseCheck reuse = pool_.heaps.begin_search();
  for (const ArenaState& arena : pool_.heaps.arenas.all()) {
    if (!arena.has_graphs()) continue;
    // What is free there is still the scratch of some graph.
    arena.graphs.for_each_heap([&](Heap& heap) { heaps.erase(static_cast<PagedHeap*>(&heap)); });
  }
  for (PagedHeap* heap : heaps) {
    for (const Address address : heap->release_evicted(pause.context->timeline, reuse)) {
      gone.insert(pause.pages.extract(address));
    }
  }
}

std::optional<OutOfMemory::Figures> Pauses::shortage_for(const Pause& pause) {
  OutOfMemory::Figures figures;
  figures.free_bytes = pool_.heaps.account.available();
  const PoolLock lock(pool_);
  figures.requested_bytes = evicted_bytes(pause);
  figures.live_bytes = pool_.count().live_bytes;
  figures.reserved_bytes = pool_.heaps.account.reserved;
  figures.limit = pool_.heaps.limit;
  const bool fits =
      figures.requested_bytes <= figures.free_bytes &&
      figures.reserved_bytes + figures.requested_bytes <= figures.limit.value_or(SIZE_MAX);
  if (fits || figures.requested_bytes == 0) return std::nullopt;
  return figures;
}

void Pauses::restore_pages(Pause& pause) {
  conceal(pause);
  PageCopier copier(pool_.backend);
  try {
    for (const auto& [address, each] : pause.pages) {
      const std::size_t bytes = each.heap->page_bytes();
      if (const PoolLock lock(pool_); each.page->is_evicted) {
        if (pool_.heaps.account.reserved + bytes > pool_.heaps.limit.value_or(SIZE_MAX)) {
          throw OutOfMemory("out of memory: others have taken the room under the limit");
        }
        each.heap->restore(*each.page);
      }
      if (each.saved) copier.start_restoring(address, each.saved.get(), bytes);
    }
    copier.finish();
  } catch (...) {
    copier.abandon();
    const PoolLock lock(pool_);
    for (const auto& [address, each] : pause.pages) each.heap->evict(*each.page);
    throw;
  }
}

}  // namespace memlane::detail

namespace memlane {

std::size_t Pool::pause(const PauseOptions& options) const {
  return detail::Pauses::of(*core_, "pause").pause(options);
}

void Pool::resume(std::string_view tag) const { detail::Pauses::of(*core_, "resume").resume(tag); }

bool Pool::is_paused(std::string_view tag) const {
  return detail::Pauses::of(*core_, "is_paused").has(tag);
}

}  // namespace memlane
