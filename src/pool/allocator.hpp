#pragma once

#include <cstddef>
#include <cstdint>

#include "pool/pool_state.hpp"
#include "pool/stream_resolver.hpp"

namespace memlane::detail {

enum class Side : std::uint8_t { device, host };

/// Hands out a pool's blocks, from the fast paths down to the last steps before failing.
class Allocator {
 public:
  /// Far above any device, and low enough that sums of sizes and alignments cannot wrap.
  static constexpr std::size_t kLargestRequest = SizeIndex::kSizeBound / 8;

  Allocator(PoolState& pool, StreamResolver& streams) noexcept : pool_(pool), streams_(streams) {}

  /// Null if there is no memory for it. With an `arena`, the block comes from there.
  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream, std::size_t alignment,
                               ArenaState* arena, const Origin& origin);
  /// The fast paths alone: null unless a block is ready for a stream that is not capturing.
  [[nodiscard]] void* take_ready(StreamContext& context, Extent extent, std::size_t bytes,
                                 const Origin& origin);
  /// For a large block of a pool that can spill, and a stream that is not capturing. Null unless
  /// that side has room as things stand.
  [[nodiscard]] void* try_allocate(Side side, std::size_t bytes, const Stream& stream,
                                   std::size_t alignment, const Origin& origin);

 private:
  struct Request {
    std::size_t bytes;
    Extent extent;
    HeapGroup& heaps;
    const Origin& origin;
    const CallContext& call;

    [[nodiscard]] const Framework* framework() const noexcept {
      return origin.owner != nullptr ? origin.owner->framework : nullptr;
    }
  };

  /// Whether it is for the main heaps, and not for an arena's or a graph's.
  [[nodiscard]] bool is_main(const Request& request) const noexcept {
    return &request.heaps == &pool_.heaps.main.of(request.call.context);
  }
  [[nodiscard]] void* take_cached(StreamContext& context, Extent extent, std::size_t bytes,
                                  const Origin& origin);
  [[nodiscard]] void* take_large(StreamContext& context, Extent extent, std::size_t bytes,
                                 const Origin& origin);
  [[nodiscard, gnu::noinline]] void* allocate_slowly(std::size_t bytes, const Stream& stream,
                                                     std::size_t alignment, ArenaState* arena,
                                                     const Origin& origin);
  /// Does all that needs no host wait. It maps or moves many pages without the lock.
  [[nodiscard]] void* attempt(const Request& request);
  /// It needs the lock. If it gives `mapper` work it returns null: run and publish that, and search
  /// again with the mapper's heap as `mapped`.
  [[nodiscard]] void* search(const Request& request, Heap* mapped, Mapper* mapper);
  [[nodiscard]] void* take_on_host(const Request& request);
  /// The same for a request that has failed on the device, with a warning.
  [[nodiscard]] void* spill(const Request& request);

  PoolState& pool_;
  StreamResolver& streams_;
};

}  // namespace memlane::detail
