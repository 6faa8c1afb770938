// A pool's contexts, and which stream has which.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/discards.hpp"
#include "device/stream_id.hpp"
#include "pool/streams/stream_context.hpp"

namespace memlane::detail {

/// An owned stream has the id of its state and a bare one the driver's. One stream known both ways
/// has two contexts, which is safe. Calls need the pool's lock unless they say otherwise.
class StreamContexts {
 public:
  explicit StreamContexts(Backend& backend);

  /// Needs no lock.
  [[nodiscard]] StreamContext& host() const noexcept { return *host_; }
  /// For work that can be given no fence, so that only a barrier ends it. Needs no lock.
  [[nodiscard]] StreamContext& unfenced() const noexcept { return *unfenced_; }

  /// Null unless the context was looked up lately. Needs no lock.
  [[nodiscard]] StreamContext* recall(StreamId key) const noexcept {
    StreamContext* context = recent_[place_of(key)].load(std::memory_order_acquire);
    return context != nullptr && context->key.load() == key ? context : nullptr;
  }
  /// As `recall`, and pins the context so that it cannot pass to another stream.
  [[nodiscard]] StreamContext* recall_pinned(StreamId key) const noexcept;

  /// `observer` is to call `close` when the stream's last handle goes.
  [[nodiscard]] StreamContext& open_owned(Backend& backend, NativeStream stream, StreamState& state,
                                          const std::weak_ptr<StreamObserver>& observer);
  /// The context comes pinned.
  [[nodiscard]] StreamContext& open_bare(Backend& backend, NativeStream stream, StreamId key);
  /// For work that no stream ends: a graph's, or a pause. It is pending until `close_manual`.
  [[nodiscard]] StreamContext& open_manual();

  /// The context, pinned, for the work of a bare stream that cannot be asked for its id, because of
  /// a capture. It is that of the last stream that had the handle. If that stream comes again, it
  /// was this one, and takes the fence; if not, the work is pending until a barrier.
  [[nodiscard]] StreamContext& park(Backend& backend, NativeStream stream);
  /// Whether it has work that only a barrier may ever end, though it is no framework's stream.
  [[nodiscard]] bool is_parked(const Timeline& timeline) const noexcept;

  /// Notes a graph of an exclusive stream with every framework that has that stream, since it may
  /// use the blocks of any.
  void hold_for_graph(StreamContext& captured, const std::weak_ptr<const void>& graph);

  /// Notes that an owned stream is gone, and returns its context if it had one.
  StreamContext* close(StreamId key) noexcept;
  /// Lets go of the closed streams that can take their last fence.
  void release_closed(Discards& discards, const StreamContext* just_closed = nullptr) noexcept;
  void close_manual(StreamContext& context) noexcept;

  /// A number for `Timeline::is_over` that has not been used yet.
  [[nodiscard]] std::uint64_t next_round() noexcept { return ++round_; }

  [[nodiscard]] std::deque<StreamContext>& all() noexcept { return contexts_; }

 private:
  static constexpr std::size_t kRecent = 512;

  [[nodiscard]] static std::size_t place_of(StreamId key) noexcept { return key.hash() % kRecent; }

  [[nodiscard]] StreamContext* find(StreamId key) noexcept;
  /// A settled context, which stays last in `unused_` until `bind`.
  [[nodiscard]] StreamContext& prepare_unused();
  /// The same, but it has served no stream.
  [[nodiscard]] StreamContext& prepare_new();
  void bind(StreamId key, Backend* backend, NativeStream owned);
  [[nodiscard]] bool has_settled(StreamContext& context) noexcept;
  void reclaim_one();

  std::array<std::atomic<StreamContext*>, kRecent> recent_{};
  std::deque<StreamContext> contexts_;
  StreamContext* host_;
  StreamContext* unfenced_;
  std::unordered_map<StreamId, StreamContext*> by_key_;
  std::unordered_map<StreamId, StreamContext*> by_handle_;  // The latest bare ones.
  /// For each device, the parked work of the streams that the pool had not seen before.
  std::unordered_map<const Backend*, StreamContext*> strangers_;
  // Each has room for every context, so moving one between them cannot fail.
  std::vector<StreamContext*> bare_;
  std::vector<StreamContext*> closing_;   // Closed, but still without a last fence.
  std::vector<StreamContext*> draining_;  // Closed, with work that may be pending.
  std::vector<StreamContext*> unused_;
  std::size_t cursor_ = 0;
  std::uint64_t round_ = 0;
};

}  // namespace memlane::detail
