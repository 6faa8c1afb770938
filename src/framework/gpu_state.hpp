// The state behind a `GpuAllocator`. Its calls are defined by topic: `gpu_allocator.cpp`
// (blocks), `gpu_pools.cpp` (private pools) and `gpu_report.cpp`.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include <memlane/detail/framework.hpp>

#include "device/gpu.hpp"
#include "framework/lingering.hpp"
#include "framework/private_pool.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

struct LiveBlock {
  BlockInfo info;
  /// Either the pool and the stream on which it is freed, or the private pool and its shelf.
  const Pool* pool = nullptr;
  const Stream* stream = nullptr;
  PrivatePool* owner = nullptr;
  PrivatePool::ShelfKey shelf = {};
  std::vector<Stream> users = {};  ///< Other than its own stream.
  std::vector<Fence> fences = {};  ///< Those that it still had when it was taken from `lingering`.
};

using LiveBlocks = std::unordered_map<Address, LiveBlock>;

/// The pool may block and call the user's code, so it is never called under `mutex`.
struct GpuAllocator::State {
  struct Route {
    std::shared_ptr<PrivatePool> pool;
    std::function<bool(NativeStream)> filter;
    std::thread::id thread = std::this_thread::get_id();
  };

  explicit State(const Pool& shared_pool);

  [[nodiscard]] BlockInfo allocate(std::size_t bytes, StreamRef stream);
  [[nodiscard]] BlockInfo allocate_shared(const Pool& from, const Stream& stream, BlockInfo block);
  [[nodiscard]] BlockInfo allocate_private(std::unique_lock<std::mutex>& lock,
                                           const std::shared_ptr<PrivatePool>& from,
                                           std::uint64_t stream_key, const BlockInfo& block);
  void free_shared(LiveBlock block, const Stream& current);
  /// Lets go of `mutex`, under which they were taken. Waits for those whose fences have not passed.
  void free_lingering(std::unique_lock<std::mutex>& lock,
                      const std::vector<Lingering::Block>& blocks);
  /// Waits for all work on the GPU, unless that could ruin a capture.
  void wait_for_device();
  /// Gives the shared pool what is free in the private pools that have no user, or in one of them.
  /// If there is any, this waits for the device. Returns the bytes.
  std::size_t dissolve_unused(PoolId only);
  void reclaim(bool in_capture);
  void return_segments(const PrivatePool& from, const std::vector<SegmentInfo>& segments);
  void announce(const SegmentInfo& segment, bool is_new);
  void list_sublets(Sublets& sublets);

  // These need `mutex`.
  [[nodiscard]] std::optional<BlockInfo> borrow(std::size_t bytes, StreamRef stream);
  [[nodiscard]] std::shared_ptr<PrivatePool> route_of(NativeStream stream) const;
  /// Null for a stream that is not known to last.
  [[nodiscard]] const Stream* kept_stream(StreamRef stream);
  [[nodiscard]] std::optional<BlockInfo> take_from(PrivatePool& from, std::uint64_t stream_key,
                                                   BlockInfo block);
  [[nodiscard]] const std::shared_ptr<PrivatePool>& add_user(PoolId id, bool joins_segments,
                                                             SegmentSource source);
  [[nodiscard]] PrivatePool* private_pool(PoolId id) const {
    const auto found = private_pools.find(id);
    return found != private_pools.end() ? found->second.get() : nullptr;
  }
  [[nodiscard]] std::vector<BlockInfo> blocks_of(const PrivatePool* owner) const;
  void enter(LiveBlock block);
  [[nodiscard]] LiveBlock remove(LiveBlocks::iterator entry) noexcept;

  const Pool pool;
  Gpu& gpu;
  const Stream default_stream;
  /// Whether neighbouring segments of the pool may be used as one.
  const bool has_pages;
  const std::optional<std::size_t> first_limit;
  const std::shared_ptr<const Subletter> subletter;

  const std::shared_ptr<const PoolCore::Reclaimer> reclaimer =
      std::make_shared<const PoolCore::Reclaimer>([this](bool in_capture) { reclaim(in_capture); });

  /// Taken before `mutex`, to begin a route or to wait for the device.
  std::mutex route_gate;
  /// Threads that have taken blocks from `lingering`, and not yet given them to the pool.
  std::atomic<int> returning{0};

  std::mutex mutex;  // For all the rest.
  LiveBlocks live;
  std::unordered_map<NativeStream, Stream> kept_streams;  // Never shrinks.
  std::map<PoolId, std::shared_ptr<PrivatePool>> private_pools;
  /// For streams that may be gone before their blocks are freed, and so cannot be asked anything.
  const std::shared_ptr<PrivatePool> transient;
  std::vector<Route> routes;
  std::optional<Arena> small_segments;
  std::optional<Pool> uncached;
  double fraction = 1;
  bool is_caching = true;
  Lingering lingering;
  /// Freed, with work pending on a stream that the pool could not follow.
  std::vector<LiveBlock> parked;
  Stats stats;  // Its reserved bytes are those from the users' own sources.
  Gauge reserved_at_reset;
  SegmentObserver observer;
};

/// Private pools tell streams apart by handle, as a capturing stream has no id to ask for.
[[nodiscard]] inline std::uint64_t shelf_key_of(NativeStream stream) noexcept {
  return reinterpret_cast<Address>(stream);
}

}  // namespace memlane::detail::framework
