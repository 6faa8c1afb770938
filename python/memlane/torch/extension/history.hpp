// PyTorch's memory history, and the snapshots that show it.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bridge.hpp"

namespace memlane::torch_plugin {

namespace caching = c10::cuda::CUDACachingAllocator;

/// Gathering a call stack takes Python's lock, so it is never done under this one's.
class History {
 public:
  using Action = caching::TraceEntry::Action;
  using Context = std::shared_ptr<c10::GatheredContext>;

  struct Settings {
    caching::CreateContextFn gather = nullptr;
    caching::RecordContext when = caching::RecordContext::NEVER;
    std::size_t most_entries = 1;
    std::vector<Action> skipped = {};
  };

  [[nodiscard]] bool is_on() const noexcept { return is_on_.load(std::memory_order_relaxed); }

  void configure(bool is_on, Settings settings, bool clear) {
    const std::lock_guard guard(mutex_);
    settings_ = std::move(settings);
    is_on_.store(is_on);
    if (!is_on) contexts_.clear();
    if (is_on && !clear) return;
    traces_.clear();
    annotations_.clear();
  }

  /// Trackers hear of private pools' segments alone: other memory moves, and must not be
  /// registered.
  void add_tracker(caching::AllocatorTraceTracker tracker) {
    const std::lock_guard guard(mutex_);
    trackers_.push_back(std::move(tracker));
  }

  /// `reserved` counts the private pools too.
  void note_allocation(int gpu, const framework::BlockInfo& block, std::size_t reserved) {
    const Context context = gather(caching::RecordContext::STATE);
    const std::lock_guard guard(mutex_);
    if (is_on()) contexts_[block.address] = context;
    const bool is_traced = settings_.when >= caching::RecordContext::ALLOC;
    append(entry_for(Action::ALLOC, gpu, block, is_traced ? context : nullptr), block.is_shared,
           reserved - std::min(reserved, private_bytes_[gpu]));
  }

  void note_free(int gpu, const framework::BlockInfo& block) {
    Context context = gather(caching::RecordContext::ALL);
    const std::lock_guard guard(mutex_);
    const auto allocated = contexts_.extract(block.address);
    if (!context && allocated && settings_.when >= caching::RecordContext::ALLOC) {
      context = allocated.mapped();
    }
    append(entry_for(Action::FREE_REQUESTED, gpu, block, context));
    append(entry_for(Action::FREE_COMPLETED, gpu, block, context), block.is_shared);
  }

  void note_failure(framework::StreamRef stream, std::size_t bytes, std::size_t free_bytes) {
    const Context context = gather(caching::RecordContext::STATE);
    const std::lock_guard guard(mutex_);
    append(entry_for(Action::OOM, stream.gpu, {free_bytes, 0, bytes, stream.handle, {}}, context));
  }

  void note_segment(int gpu, const framework::SegmentInfo& segment, bool is_new) {
    const caching::TraceEntry entry = entry_for(gpu, segment, is_new);
    std::unique_lock lock(mutex_);
    private_bytes_[gpu] += is_new ? segment.size : 0 - segment.size;
    append(entry);
    const std::vector<caching::AllocatorTraceTracker> trackers = trackers_;
    lock.unlock();
    if (segment.pool == framework::PoolId{}) return;
    for (const auto& tracker : trackers) tracker(entry);
  }

  void annotate(c10::DeviceIndex gpu,
                const std::vector<std::pair<std::string, std::string>>& notes) {
    c10::CachingDeviceAllocator::AnnotationEntry entry(gpu, 0);
    entry.time_.t_ = now();
    for (const auto& [name, value] : notes) entry.recordUserMetadata(name, value);
    const std::lock_guard guard(mutex_);
    push_bounded(annotations_, entry);
  }

  [[nodiscard]] Context context_of(std::uintptr_t address) {
    const std::lock_guard guard(mutex_);
    const auto found = contexts_.find(address);
    return found != contexts_.end() ? found->second : nullptr;
  }

  /// Adds one GPU's segments and, if asked, its trace.
  void add_to(caching::SnapshotInfo& snapshot, const framework::GpuAllocator& allocator,
              bool with_trace) {
    const int gpu = allocator.pool().device().index();
    std::size_t reserved = allocator.stats().reserved_bytes.current;
    std::vector<framework::BlockInfo> shared;
    for (const framework::SegmentInfo& segment : allocator.segments()) {
      if (!segment.blocks.empty() && segment.blocks.front().is_shared) {
        shared.insert(shared.end(), segment.blocks.begin(), segment.blocks.end());
      } else {
        reserved -= std::min(reserved, segment.size);
        snapshot.segments.push_back(describe(gpu, segment));
      }
    }
    std::unique_lock lock(mutex_);
    const std::deque<Noted> trace = with_trace ? traces_[gpu] : std::deque<Noted>();
    const Settings settings = settings_;
    lock.unlock();

    const framework::SegmentStory story = tell_segments(block_events(trace), shared, reserved);
    for (const auto& segment : story.segments) snapshot.segments.push_back(describe(gpu, segment));
    if (trace.empty()) return;
    auto& entries = snapshot.device_traces.at(static_cast<std::size_t>(gpu));
    entries = weave(trace, story, settings);
    mark_joined(entries, snapshot.segments);
  }

  void add_annotations(caching::SnapshotInfo& snapshot) {
    const std::lock_guard guard(mutex_);
    snapshot.external_annotations.assign(annotations_.begin(), annotations_.end());
  }

  /// What this thread's entries are marked with.
  static inline thread_local std::string user_metadata;
  static inline thread_local std::vector<std::string> compile_contexts;

 private:
  struct Noted {
    caching::TraceEntry entry;
    bool is_shared;        ///< It begins or ends a block of the shared pool.
    std::size_t reserved;  ///< By that pool.
  };

  [[nodiscard]] caching::SegmentInfo describe(int gpu, const framework::SegmentInfo& from) {
    caching::SegmentInfo segment;
    segment.device = static_cast<c10::DeviceIndex>(gpu);
    segment.registration_counter = from.number;
    segment.address = from.address;
    segment.total_size = from.size;
    segment.stream = from.stream;
    segment.is_large = !from.is_small;
    segment.owner_private_pool_id = from.pool;
    for (const framework::BlockInfo& each : from.blocks) {
      caching::BlockInfo& block = segment.blocks.emplace_back();
      block.size = each.size;
      if (each.requested == 0) continue;
      block.requested_size = each.requested;
      block.allocated = block.active = true;
      block.context_when_allocated = context_of(each.address);
      segment.requested_size += each.requested;
      segment.allocated_size += each.size;
      segment.active_size += each.size;
    }
    return segment;
  }

  [[nodiscard]] static std::vector<framework::BlockEvent> block_events(
      const std::deque<Noted>& trace) {
    std::vector<framework::BlockEvent> events;
    for (const auto& [entry, is_shared, reserved] : trace) {
      if (!is_shared) continue;
      const framework::BlockInfo block{
          entry.addr_, 0, entry.size_, static_cast<cudaStream_t>(entry.stream_), {}};
      events.push_back({entry.action_ == Action::ALLOC, block, reserved});
    }
    return events;
  }

  /// A graph's pool joins its segments. The viewers know such a part as one that was mapped.
  static void mark_joined(std::vector<caching::TraceEntry>& entries,
                          const std::vector<caching::SegmentInfo>& at_end) {
    std::set<std::pair<std::size_t, std::size_t>> whole;
    for (const auto& segment : at_end) whole.emplace(segment.address, segment.total_size);
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
      const std::pair range(entry->addr_, entry->size_);
      if (entry->action_ == Action::SEGMENT_FREE) whole.insert(range);
      if (entry->action_ == Action::SEGMENT_ALLOC && whole.erase(range) == 0) {
        entry->action_ = Action::SEGMENT_MAP;
      }
    }
  }

  /// The trace, with the story's events in their places.
  [[nodiscard]] static std::vector<caching::TraceEntry> weave(const std::deque<Noted>& trace,
                                                              const framework::SegmentStory& story,
                                                              const Settings& settings) {
    std::vector<caching::TraceEntry> entries;
    auto event = story.events.begin();
    std::size_t position = 0;
    const auto add_segments_beside = [&](const caching::TraceEntry& cause) {
      for (; event != story.events.end() && event->position == position; ++event) {
        caching::TraceEntry entry = entry_for(cause.device_, event->segment, event->is_new);
        entry.time_ = cause.time_;
        entry.context_ = cause.context_;
        if (std::ranges::count(settings.skipped, entry.action_) == 0) entries.push_back(entry);
      }
      ++position;
    };
    for (const Noted& noted : trace) {
      if (noted.is_shared) add_segments_beside(noted.entry);
      entries.push_back(noted.entry);
    }
    add_segments_beside(trace.back().entry);
    return entries;
  }

  [[nodiscard]] static time_t now() noexcept {
    const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::microseconds>(since_epoch).count();
  }

  [[nodiscard]] static caching::TraceEntry entry_for(Action action, int gpu,
                                                     const framework::BlockInfo& block,
                                                     Context context) {
    caching::TraceEntry entry(action, static_cast<c10::DeviceIndex>(gpu), block.address,
                              block.requested, block.stream, block.pool, 0, std::move(context),
                              compile_contexts.empty() ? "N/A" : compile_contexts.back(),
                              user_metadata);
    entry.time_.t_ = now();
    return entry;
  }

  [[nodiscard]] static caching::TraceEntry entry_for(int gpu, const framework::SegmentInfo& segment,
                                                     bool is_new) {
    return entry_for(is_new ? Action::SEGMENT_ALLOC : Action::SEGMENT_FREE, gpu,
                     {segment.address, 0, segment.size, segment.stream, segment.pool}, nullptr);
  }

  [[nodiscard]] Context gather(caching::RecordContext least) {
    std::unique_lock lock(mutex_);
    const auto function = is_on() && settings_.when >= least ? settings_.gather : nullptr;
    lock.unlock();
    return function != nullptr ? function() : nullptr;
  }

  // These need the lock.
  void append(const caching::TraceEntry& entry, bool is_shared = false, std::size_t reserved = 0) {
    if (std::ranges::count(settings_.skipped, entry.action_) != 0) return;
    push_bounded(traces_[entry.device_], {entry, is_shared, reserved});
  }
  template <typename Entry>
  void push_bounded(std::deque<Entry>& entries, const Entry& entry) {
    if (!is_on()) return;
    entries.push_back(entry);
    while (entries.size() > settings_.most_entries) entries.pop_front();
  }

  std::atomic<bool> is_on_{false};
  std::mutex mutex_;
  Settings settings_;
  std::unordered_map<std::uintptr_t, Context> contexts_;  // Of live blocks.
  std::map<int, std::deque<Noted>> traces_;
  std::map<int, std::size_t> private_bytes_;
  std::deque<c10::CachingDeviceAllocator::AnnotationEntry> annotations_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
};

}  // namespace memlane::torch_plugin
