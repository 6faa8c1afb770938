#include "pool/streams/stream_contexts.hpp"

#include <algorithm>
#include <utility>

namespace memlane::detail {
namespace {

/// The pool never learns that a bare stream was destroyed. Past this many, idle ones give up their
/// contexts; a live stream that loses its context just gets another.
constexpr std::size_t kBareContextsKept = 64;
/// Contexts looked at for reuse before a new one is made, which keeps that constant time.
constexpr std::size_t kReclaimProbes = 4;

}  // namespace

StreamContexts::StreamContexts(Backend& backend)
    : host_(&contexts_.emplace_back(0)), unfenced_(&contexts_.emplace_back(1)) {
  unfenced_->timeline.follow(&backend, nullptr);
}

StreamContext* StreamContexts::recall_pinned(StreamId key) const noexcept {
  StreamContext* context = recall(key);
  if (context == nullptr) return nullptr;
  // `reclaim_one` clears the key and then reads the pins, so one of the two sees the other.
  context->pins.fetch_add(1);
  if (context->key.load() == key) return context;
  context->pins.fetch_sub(1);
  return nullptr;
}

StreamContext& StreamContexts::open_owned(Backend& backend, NativeStream stream, StreamState& state,
                                          const std::weak_ptr<StreamObserver>& observer) {
  if (StreamContext* known = find(StreamId::of(state))) return *known;
  // A context keeps its cache's segments, which are not from a framework's heaps.
  StreamContext& context = state.is_exclusive() ? prepare_new() : prepare_unused();
  state.add_observer(observer);
  bind(StreamId::of(state), &backend, state.is_exclusive() ? nullptr : stream);
  context.keeper = state.keeper();
  return context;
}

StreamContext& StreamContexts::open_bare(Backend& backend, NativeStream stream, StreamId key) {
  StreamContext* context = find(key);
  if (context == nullptr) {
    backend.check_stream(stream);
    context = &prepare_unused();
    const StreamId handle = StreamId::of_handle(stream);
    StreamContext*& latest = by_handle_[handle];
    bind(key, &backend, nullptr);
    context->handle = handle;
    latest = context;
    bare_.push_back(context);
  }
  context->pins.fetch_add(1);
  return *context;
}

void StreamContexts::hold_for_graph(StreamContext& captured,
                                    const std::weak_ptr<const void>& graph) {
  if (!captured.hold_for(graph) || !captured.exclusive_handle) return;
  for (StreamContext& each : contexts_) {
    if (each.exclusive_handle == captured.exclusive_handle) each.hold_for(graph);
  }
}

StreamContext& StreamContexts::open_manual() {
  StreamContext& context = prepare_unused();
  bind({}, nullptr, nullptr);
  return context;
}

StreamContext& StreamContexts::park(Backend& backend, NativeStream stream) {
  const auto last = by_handle_.find(StreamId::of_handle(stream));
  StreamContext* context = last != by_handle_.end() ? last->second : nullptr;
  if (context == nullptr || context->timeline.backend() != &backend) {
    StreamContext*& shared = strangers_[&backend];
    if (shared == nullptr) {
      shared = &open_manual();
      shared->timeline.follow(&backend, nullptr);
      shared->handle = StreamId::of_handle(stream);
    }
    context = shared;
  }
  context->pins.fetch_add(1);
  return *context;
}

bool StreamContexts::is_parked(const Timeline& timeline) const noexcept {
  return contexts_[timeline.index()].handle && timeline.owes_fence();
}

StreamContext* StreamContexts::close(StreamId key) noexcept {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  StreamContext* context = found->second;
  by_key_.erase(found);
  context->key.store({});
  closing_.push_back(context);
  return context;
}

void StreamContexts::release_closed(Discards& discards, const StreamContext* just_closed) noexcept {
  if (closing_.empty()) return;
  try {
    discards.reserve(discards.size() + closing_.size());
  } catch (const std::bad_alloc&) {
    return;
  }
  std::erase_if(closing_, [&](StreamContext* context) {
    const int own_references = context == just_closed ? 2 : 1;  // Its state still has one.
    if (!context->timeline.let_go(context->keeper.use_count() <= own_references)) return false;
    discards.push_back(std::move(context->keeper));
    draining_.push_back(context);
    return true;
  });
}

void StreamContexts::close_manual(StreamContext& context) noexcept {
  context.timeline.settle();
  unused_.push_back(&context);
}

StreamContext* StreamContexts::find(StreamId key) noexcept {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  recent_[place_of(key)].store(found->second, std::memory_order_release);
  return found->second;
}

StreamContext& StreamContexts::prepare_unused() {
  if (unused_.empty()) reclaim_one();
  return unused_.empty() ? prepare_new() : *unused_.back();
}

StreamContext& StreamContexts::prepare_new() {
  for (auto* list : {&bare_, &closing_, &draining_, &unused_}) {
    if (list->capacity() < contexts_.size()) list->reserve(2 * contexts_.size());
  }
  return *unused_.emplace_back(&contexts_.emplace_back(contexts_.size()));
}

void StreamContexts::bind(StreamId key, Backend* backend, NativeStream owned) {
  StreamContext& context = *unused_.back();
  if (key) by_key_.emplace(key, &context);
  unused_.pop_back();
  context.waited.clear();
  context.timeline.follow(backend, owned);
  context.key.store(key);
  if (key) recent_[place_of(key)].store(&context, std::memory_order_release);
}

bool StreamContexts::has_settled(StreamContext& context) noexcept {
  if (!context.timeline.is_over(context.timeline.latest_tick(false), next_round())) return false;
  context.timeline.settle();
  return true;
}

void StreamContexts::reclaim_one() {
  // The latest comes first, so that streams which come and go keep to a few contexts and events.
  if (!draining_.empty() && has_settled(*draining_.back())) {
    unused_.push_back(draining_.back());
    draining_.pop_back();
    return;
  }
  const auto reclaim_from = [&](std::vector<StreamContext*>& list, auto is_reusable) {
    for (std::size_t probes = std::min(kReclaimProbes, list.size()); probes > 0; --probes) {
      StreamContext*& context = list[cursor_++ % list.size()];
      if (!is_reusable(*context)) continue;
      unused_.push_back(std::exchange(context, list.back()));
      list.pop_back();
      return true;
    }
    return false;
  };
  if (reclaim_from(draining_, [&](StreamContext& context) { return has_settled(context); })) return;
  if (bare_.size() < kBareContextsKept) return;
  reclaim_from(bare_, [&](StreamContext& context) {
    const StreamId key = context.key.exchange({});
    if (context.pins.load() != 0 || !has_settled(context)) {
      context.key.store(key);
      return false;
    }
    by_key_.erase(key);
    const auto latest = by_handle_.find(std::exchange(context.handle, {}));
    if (latest != by_handle_.end() && latest->second == &context) by_handle_.erase(latest);
    return true;
  });
}

}  // namespace memlane::detail
