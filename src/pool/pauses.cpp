// Pausing, and the list of pauses. `pauses_resume.cpp` brings their memory back.
#include "pool/pauses.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <memlane/error.hpp>

#include "device/at_scope_end.hpp"
#include "device/cpu/cpu_backend.hpp"
#include "device/cpu/work_queue.hpp"
#include "device/gpus.hpp"
#include "device/message.hpp"
#include "device/profiler_range.hpp"
#include "pool/page_copier.hpp"
#include "pool/pool_core.hpp"
#include "pool/transfer_calls.hpp"

namespace memlane::detail {
namespace {

void start_saving(Pause& pause, PageCopier& copier) {
  for (auto& [address, each] : pause.pages) {
    copier.start_saving(each.saved.get(), address, each.heap->page_bytes());
  }
  copier.seal();
}

}  // namespace

std::string Pauses::subject_of(std::string_view tag) {
  return tag.empty() ? "the whole pool" : quote(tag);
}

bool Pauses::is_awaited_by_pauses() noexcept {
  return WorkQueue::on_a_worker() || TransferCall::is_on_this_thread();
}

std::size_t Pauses::absent_bytes(const Pause& pause) noexcept {
  std::size_t bytes = 0;
  for (const auto& [address, each] : pause.pages) {
    if (each.page->is_absent) bytes += each.heap->page_bytes();
  }
  return bytes;
}

std::size_t Pauses::pause(const PauseOptions& options) try {
  pool_.backend_.require_usable("pause");
  if (!pool_.has_pages()) throw std::logic_error("the pool has plain allocations, and not pages");
  if (pool_.sentry_) throw std::logic_error("the pool is in guard mode");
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
  pool_.trim(0);

  PageCopier copier(pool_.backend_);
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
    const PoolCore::Guard guard(pool_);
    each.heap->evict(*each.page);
  }
  const PoolCore::Guard guard(pool_);
  return absent_bytes(*pause);
} catch (...) {
  rethrow_within("pause: cannot pause " + subject_of(options.tag) + " on " + pool_.describe());
}

std::list<Pause>::iterator Pauses::mark(const std::string& tag, const std::set<Address>& kept) {
  std::list<Pause> made{Pause{tag}};
  const auto pause = made.begin();
  {
    const PoolCore::Guard guard(pool_);
    pause->lane = &pool_.lanes_.open_captured();
    pauses_.splice(pauses_.end(), made);
    unsettled_ = &*pause;
  }
  try {
    const PoolCore::Guard guard(pool_);
    choose_paused(*pause, pool_.stock_, pool_.lanes_, pool_.large_blocks_, kept,
                  pool_.stock_.begin_search());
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
  const PoolCore::Guard guard(pool_);
  for (const Pause& pause : pauses_) {
    for (const Interval& block : pause.blocks) addresses.push_back(block.begin);
  }
  return addresses;
}

bool Pauses::has(std::string_view tag) {
  const PoolCore::Guard guard(pool_, "is_paused");
  return find(tag) != pauses_.end();
}

std::list<Pause>::iterator Pauses::find(std::string_view tag) noexcept {
  return std::ranges::find(pauses_, tag, &Pause::tag);
}

void Pauses::add_hook(std::weak_ptr<const PauseHook> hook) {
  const PoolCore::Guard guard(pool_);
  std::erase_if(hooks_, [](const auto& each) { return each.expired(); });
  hooks_.push_back(std::move(hook));
}

std::set<Address> Pauses::call_hooks() {
  const auto hooks = [&] {
    const PoolCore::Guard guard(pool_);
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
  const PoolCore::Guard guard(pool_);
  for (const Lane& lane : pool_.lanes_.all()) {
    if (lane.timeline.is_capturing()) throw CaptureError("a graph is being captured");
  }
}

void Pauses::finish_device() {
  if (is_awaited_by_pauses()) {
    throw std::logic_error("a stream's work or a transfer cannot wait for itself");
  }
  require_no_capture();
  const Barrier barrier = pool_.begin_barrier(Barrier::Graphs::ignore);
  finish_cpu_streams();  // A GPU's tasks run on them too.
  if (!pool_.is_cpu_) {
    require_no_capture();  // One may have begun during that wait.
    // Another GPU may be copying from this one's memory, or reading it as a peer.
    for (int index = 0; index != count_gpus().count; ++index) {
      if (Gpu* gpu = Gpu::of(gpu_backend(index)); gpu->is_in_use()) gpu->synchronize_device();
    }
  }
  pool_.end_barrier(barrier);
}

void Pauses::settle(Pause& pause, const PageCopier* copier,
                    std::unique_lock<std::mutex>& changing) {
  // That work may resume another tag, and so may the callback of the pool that has the copies.
  changing.unlock();
  finish_transfer_calls();
  finish_device();
  for (auto& [address, each] : pause.pages) {
    if (copier != nullptr) each.saved = copier->allocate(each.heap->page_bytes());
  }
  changing.lock();
  const PoolCore::Guard guard(pool_);
  unsettled_ = nullptr;
}

void Pauses::finish_frees() {
  for (const auto& event : pool_.find_pending().events) event->synchronize();
}

void Pauses::forget_other_threads() noexcept {
  std::construct_at(&pausing_);
  std::construct_at(&changing_);
  pauser_ = std::thread::id();
  unsettled_ = nullptr;
}

void Pauses::end_all() noexcept {
  while (!pauses_.empty()) end(pauses_.begin());
}

void Pauses::end(std::list<Pause>::iterator pause) noexcept {
  std::list<Pause> ended;  // It outlives the lock.
  const PoolCore::Guard guard(pool_);
  for (const Interval& block : pause->blocks) unmark_paused(block);
  pool_.lanes_.close_captured(*pause->lane);
  if (unsettled_ == &*pause) unsettled_ = nullptr;
  ended.splice(ended.end(), pauses_, pause);
}

}  // namespace memlane::detail
