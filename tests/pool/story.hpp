// A pool's calls, each made under a fault and held against a model of what is live.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include <memlane/pool.hpp>

#include <memlane/detail/validate.hpp>

#include "kit/faults.hpp"
#include "kit/rig.hpp"
#include "sync/custody.hpp"

namespace memlane::testing {

/// One round of a sweep, on a pool of its own. A call that fails must have changed nothing, and is
/// then made again with no fault. Every block carries a mark on each of its pages.
class Story {
 public:
  Story(Trial& trial, const Device& device, const PoolOptions& options)
      : trial_(trial), device_(device), checks_(device), pool_(std::in_place, device, options) {}

  [[nodiscard]] const Pool& pool() const { return *pool_; }
  [[nodiscard]] Failing failing() const { return trial_.fault().what; }
  [[nodiscard]] bool was_struck() const { return !trial_.struck().empty(); }

  /// False if the first try failed.
  bool call(
      const std::function<void()>& action, const std::function<void()>& after_failure = [] {}) {
    if (trial_.attempt(action)) return true;
    expect_model();
    after_failure();
    action();
    return false;
  }

  void* allocate(std::size_t bytes, const Stream& stream) {
    void* block = nullptr;
    call([&] { block = pool().allocate(bytes, stream); });
    return adopt(block, bytes, stream);
  }

  /// Marks a block that the pool has handed out.
  void* adopt(void* block, std::size_t bytes, const Stream& stream) {
    live_[block] = {bytes, ++last_mark_};
    for_each_mark(block, [&](void* at) { queue_fill(stream, at, last_mark_, kMarkBytes); });
    expect_model();
    return block;
  }

  void note_resize(void* block, std::size_t bytes, const Stream& stream) {
    live_[block].bytes = std::min(live_[block].bytes, bytes);
    read(block, stream);
    adopt(block, bytes, stream);
  }

  /// Queues a check of its marks, which also shows if its memory is given away too early.
  void read(void* block, const Stream& stream) {
    for_each_mark(block,
                  [&](void* at) { checks_.queue(stream, at, live_[block].mark, kMarkBytes); });
  }

  /// Only a driver's error about the stream may fail a free, and a capture's first use of the pool.
  void free(void* block, const Stream& stream, bool may_need_memory = false) {
    read(block, stream);
    const bool at_once = call([&] { pool().deallocate(block, stream); });
    EXPECT_TRUE(at_once || may_need_memory || failing() == Failing::driver_call) << "a free failed";
    forget(block);
  }

  void forget(void* block) {
    live_.erase(block);
    expect_model();
  }

  void trim() {
    call([&] { pool().trim(); });
  }

  /// Frees what is live, and sees all memory go back. `stream` follows the work on it.
  void empty(const Stream& stream) {
    while (!live_.empty()) free(live_.begin()->first, stream);
    stream.synchronize();
    EXPECT_TRUE(eventually([&] {
      pool().trim();
      const PoolStats stats = pool().stats();
      return stats.reserved_bytes + stats.spilled_bytes + stats.paused_bytes == 0;
    })) << "memory is stuck in the pool";
  }

  /// Drops the pool under the fault, with whatever is live or pending in it.
  void end(std::initializer_list<Stream> streams) {
    EXPECT_TRUE(trial_.attempt([&] { pool_.reset(); }));
    for (const Stream& stream : streams) stream.synchronize();
    EXPECT_EQ(checks_.failures(), 0U) << "a block lost its contents";
  }

 private:
  static constexpr std::size_t kMarkBytes = 16;
  static constexpr std::size_t kMarkInterval = 2 * kMiB;

  struct Live {
    std::size_t bytes = 0;
    std::uint8_t mark = 0;
  };

  void for_each_mark(void* block, const std::function<void(void*)>& visit) {
    for (std::size_t at = 0; at + kMarkBytes <= live_[block].bytes; at += kMarkInterval) {
      visit(static_cast<std::byte*>(block) + at);
    }
  }

  void expect_model() const {
    std::size_t bytes = 0;
    for (const auto& [block, live] : live_) bytes += live.bytes;
    detail::validate(pool());
    const PoolStats stats = pool().stats();
    EXPECT_EQ(stats.live_bytes, bytes);
    EXPECT_EQ(stats.live_blocks, live_.size());
    if (device_.type() == DeviceType::cuda && failing() != Failing::cleanup) {
      // A barrier takes a byte of the device.
      EXPECT_TRUE(eventually([] { return !detail::is_draining_elsewhere(); }));
      EXPECT_EQ(stats.reserved_bytes,
                driver_bytes() - outside_bytes_ - staging_.stats().reserved_bytes);
    }
  }

  Trial& trial_;
  Device device_;
  QueuedChecks checks_;
  std::optional<Pool> pool_;
  const Pool staging_ = device_.pool(MemoryKind::pinned);  // For paused contents.
  std::size_t outside_bytes_ = driver_bytes() - staging_.stats().reserved_bytes;
  std::map<void*, Live> live_;
  std::uint8_t last_mark_ = 0;
};

}  // namespace memlane::testing
