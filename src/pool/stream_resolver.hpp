#pragma once

#include <cstdint>
#include <memory>

#include "pool/pool_state.hpp"
#include "sync/custody.hpp"

namespace memlane::detail {

/// Finds the context of the stream that a call names, and takes the pool's lock if it must.
class StreamResolver final : public StreamObserver {
 public:
  explicit StreamResolver(PoolState& pool) noexcept : pool_(pool) {}

  /// Has streams report their destruction to this resolver, for as long as `pool` has an owner.
  void observe_during(const std::shared_ptr<void>& pool) noexcept {
    self_ = std::shared_ptr<StreamObserver>(pool, this);
  }

  /// The usual case: an owned or exclusive stream that the pool has seen lately, and that is not
  /// capturing. Else null. It takes no lock.
  [[nodiscard, gnu::always_inline]] StreamContext* recall(const Stream& stream) const noexcept {
    const StreamState* state = Access::state(stream);
    if (state == nullptr || Access::backend(stream) != &pool_.backend) return nullptr;
    StreamContext* context = pool_.contexts.recall(StreamId::of(*state));
    if (context == nullptr || pool_.is_cpu) return context;
    return pool_.backend.known_not_capturing(stream.native()) ? context : nullptr;
  }

  /// A capture that is new to the pool takes its memory from `arena`, if that is given.
  void for_allocation(CallContext& call, const Stream& stream, const char* operation,
                      ArenaState* arena = nullptr);
  /// With no stream, it is the default one. If the host has no memory for a new context, this waits
  /// for the stream.
  void for_free(CallContext& call, const Stream& given);
  /// The stream may be of any device. Gives the stamp for `note_use`. Without `joining`, the driver
  /// is asked nothing about a capture, which any thread may end at any time.
  [[nodiscard]] Stamp for_use(CallContext& call, const Stream& stream, Joining joining);

 private:
  /// An allocation shows that its thread uses the stream. Any other call may come from any thread.
  /// To `follow` a stream is to take no part in its capture.
  enum class Purpose : std::uint8_t { allocate, release, follow };

  void resolve(Backend& backend, CallContext& call, const Stream& stream, const char* operation,
               Purpose purpose, ArenaState* arena = nullptr);
  void resolve_bare(Backend& backend, CallContext& call, StreamId key, const char* operation);
  void resolve_without_memory(CallContext& call, const Stream& stream);
  [[nodiscard]] Backend& backend_of(const Stream& stream) const;
  void stream_closing(const StreamState& state) noexcept override;

  PoolState& pool_;
  std::weak_ptr<StreamObserver> self_;
  /// Takes the frees on a device that has failed, and never settles. Under the pool's lock.
  StreamContext* failed_ = nullptr;
};

}  // namespace memlane::detail
