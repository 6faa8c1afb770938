#include "pool/arenas.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include <memlane/error.hpp>

namespace memlane::detail {

/// A stack that handles push onto as they go, without allocating.
class Arenas::DroppedHandles {
 public:
  struct Notice {
    ArenaState* arena = nullptr;
    Notice* next = nullptr;
  };

  ~DroppedHandles() {
    drain([](ArenaState* /*gone*/) {});
  }

  void push(Notice* notice) noexcept {
    notice->next = top_.load();
    while (!top_.compare_exchange_weak(notice->next, notice)) {
    }
  }

  template <typename Visit>
  void drain(Visit visit) noexcept {
    if (top_.load() == nullptr) return;
    for (Notice* next = top_.exchange(nullptr); next != nullptr;) {
      const std::unique_ptr<Notice> notice(std::exchange(next, next->next));
      if (notice->arena != nullptr) visit(notice->arena);
    }
  }

 private:
  std::atomic<Notice*> top_{nullptr};
};

ArenaState& Arenas::create() {
  ArenaState& arena = arenas_.emplace_back(account_, backing_);
  arena.position = std::prev(arenas_.end());
  disown(arena);
  return arena;
}

std::shared_ptr<ArenaState> Arenas::create_with_handle() {
  using Notice = DroppedHandles::Notice;
  if (!dropped_) dropped_ = std::make_shared<DroppedHandles>();
  const std::shared_ptr<Notice> handle(
      new Notice, [dropped = dropped_](Notice* notice) { dropped->push(notice); });
  ArenaState& arena = arenas_.emplace_back(account_, backing_);
  arena.position = std::prev(arenas_.end());
  arena.has_handle = true;
  handle->arena = &arena;
  return {handle, &arena};
}

void Arenas::disown(ArenaState& arena) noexcept {
  arenas_.splice(whose_turn(), arenas_, arena.position);
  arena.has_handle = false;
  turn_ = arena.position;
  ++ownerless_;
}

void Arenas::remove(ArenaState& arena) noexcept {
  if (turn_ == arena.position) ++turn_;
  --ownerless_;
  arenas_.erase(arena.position);
}

void Arenas::join(CallContext& call, CallContext::Kind eager_kind, Backend& backend,
                  const CaptureVisit& visit, StreamId stream_key, ArenaState* wanted) {
  std::uint64_t id = visit.capture->id;
  // Another thread's free must not choose the capture's arena, so it gets one apart.
  if (!visit.is_member && !by_capture_.contains(id)) id = ~id;
  auto known = by_capture_.find(id);
  if (known == by_capture_.end()) {
    sweep();
    ArenaState& joined = wanted != nullptr ? *wanted : create();
    hand_on_freed_blocks(joined);
    const auto token = std::make_shared<char>();
    visit.capture->retain(token);
    joined.captures.reserve(joined.captures.size() + 1);
    known = by_capture_.emplace(id, &joined).first;
    joined.captures.push_back({id, token});
  } else if (wanted != nullptr && wanted != known->second) {
    throw CaptureError(
        "Arena: this capture already takes its memory from another arena; call "
        "share_with_capture before the capture first uses the pool");
  }

  ArenaState& arena = *known->second;
  if (StreamContext* own = call.before_capture;
      own != nullptr && eager_kind == CallContext::Kind::exclusive) {
    contexts_.hold_for_graph(
        *own, std::ranges::find(arena.captures, id, &ArenaState::Capture::id)->graph);
  }
  const bool is_bare = eager_kind == CallContext::Kind::bare;
  // With no event to follow, what is freed on a bare stream serves no stream of this capture.
  if (is_bare && !visit.is_member) stream_key = {};
  ArenaState::CapturedStream& stream = stream_in(arena, id, stream_key);
  if (is_bare && visit.is_member) {
    // The handle may have passed to another stream of this capture, which must follow the first.
    if (stream.last_call) backend.wait(call.stream, *stream.last_call);
    auto event = stream.last_call ? stream.last_call : backend.create_event();
    event->record(call.stream);
    stream.last_call = std::move(event);
  }
  call.context = stream.context;
  call.kind = CallContext::Kind::captured;
  call.capture_arena = &arena;
}

ArenaState::CapturedStream& Arenas::stream_in(ArenaState& arena, std::uint64_t capture,
                                              StreamId stream_key) {
  auto& streams = arena.streams;
  const auto known = std::find_if(streams.rbegin(), streams.rend(), [&](const auto& stream) {
    return stream.capture == capture && stream.key == stream_key;
  });
  if (known != streams.rend()) return *known;
  // An arena that always has some graph must not gain a context with every capture.
  for (auto& stream : streams) {
    if (by_capture_.contains(stream.capture)) continue;
    stream = {capture, stream_key, stream.context};
    stream.context->timeline.skip_tick();
    return stream;
  }
  streams.reserve(streams.size() + 1);
  streams.push_back({capture, stream_key, &contexts_.open_manual()});
  return streams.back();
}

void Arenas::hand_on_freed_blocks(ArenaState& arena) {
  // Graphs that share an arena never run together, so what an earlier one freed serves the next.
  arena.graphs.for_each_heap([&](Heap& heap) {
    heap.collect_if([&](const Stamp& stamp) {
      return std::any_of(arena.streams.begin(), arena.streams.end(), [&](const auto& stream) {
        return &stream.context->timeline == stamp.timeline;
      });
    });
  });
}

void Arenas::sweep() noexcept {
  ArenaState* due = nullptr;
  const auto make_due = [&](ArenaState& arena) {
    if (!std::exchange(arena.is_due, true)) arena.next_due = std::exchange(due, &arena);
  };
  for (const auto& [id, arena] : by_capture_) make_due(*arena);
  if (dropped_) {
    dropped_->drain([&](ArenaState* arena) {
      disown(*arena);
      make_due(*arena);
    });
  }
  while (due != nullptr) {
    ArenaState& arena = *std::exchange(due, due->next_due);
    arena.is_due = false;
    std::erase_if(arena.captures, [&](const ArenaState::Capture& capture) {
      return capture.graph.expired() && by_capture_.erase(capture.id) == 1;
    });
    if (arena.has_graphs()) continue;
    for (const auto& stream : arena.streams) contexts_.close_manual(*stream.context);
    arena.streams.clear();
    if (arena.is_unused()) remove(arena);
  }
}

void Arenas::remove_unused() noexcept {
  for (auto next = arenas_.begin(); next != arenas_.end() && !next->has_handle;) {
    ArenaState& arena = *next++;
    if (arena.is_unused()) remove(arena);
  }
}

}  // namespace memlane::detail
