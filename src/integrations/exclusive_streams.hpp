#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include <memlane/detail/framework.hpp>

#include "integrations/stream_users.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

/// One framework's streams in a pool, and its frees, which name no stream. It is thread-safe.
class ExclusiveStreams {
 public:
  ExclusiveStreams(PoolCore& core, const Framework& framework) noexcept;

  /// It lasts as long as the pool, whatever becomes of the stream. Usually this takes no lock.
  [[nodiscard, gnu::always_inline]] StreamContext& context_of(NativeStream stream) {
    const StreamId key = StreamId::of_handle(native_of(stream));
    const Entry* entry = place_of(key).load(std::memory_order_acquire);
    return entry != nullptr && entry->first == key ? *entry->second : open(native_of(stream), key);
  }
  /// Whether calls may take the fast paths, which know nothing of debugging or pass-through.
  [[nodiscard]] bool is_plain() const noexcept {
    return !core_.debug.is_on() && !core_.state.settings.pass_through &&
           !core_.state.backend.is_lost();
  }

  // Both give nothing for a pointer that is not the start of one of the framework's blocks.
  [[nodiscard]] OwnedBlock find(const void* pointer) const;
  /// Frees the block on the stream that allocated it. If `current` is capturing, the block is also
  /// held for that graph.
  [[gnu::always_inline]] OwnedBlock deallocate(void* pointer, StreamRef current) {
    StreamContext& context = context_of(current.handle);
    const bool may_be_in_capture = may_be_capturing(context, current);
    if (!may_be_in_capture && is_plain()) [[likely]] {
      const OwnedBlock freed = core_.deallocator.try_deallocate_exclusive(pointer, context);
      if (freed.owner != nullptr) [[likely]] {
        return freed;
      }
    }
    return deallocate_slowly(pointer, context, may_be_in_capture);
  }

 private:
  using Entry = std::pair<const StreamId, StreamContext*>;
  static constexpr unsigned kRecentBits = 10;

  [[nodiscard]] std::atomic<const Entry*>& place_of(StreamId key) noexcept {
    return recent_[scatter(key.hash() * kDefaultAlignment) >> (64 - kRecentBits)];
  }
  [[nodiscard]] bool may_be_capturing(const StreamContext& context, StreamRef stream) const {
    if (stream.handle == nullptr) return false;
    Backend& backend = core_.state.backend;
    if (stream.is_lasting) return !backend.known_not_capturing(stream.handle);
    return context.was_captured.load(std::memory_order_relaxed) &&
           backend.is_in_joined_capture(stream.handle);
  }
  [[nodiscard, gnu::noinline]] StreamContext& open(NativeStream stream, StreamId key);
  /// `context` is the current stream's.
  [[gnu::noinline]] OwnedBlock deallocate_slowly(void* pointer, StreamContext& context,
                                                 bool may_be_in_capture);

  PoolCore& core_;
  const Framework& framework_;
  std::array<std::atomic<const Entry*>, std::size_t{1} << kRecentBits> recent_{};
  std::unordered_map<StreamId, StreamContext*> by_handle_;  // Under the pool's lock.
};

}  // namespace memlane::detail::framework
