// What a transfer moves, and how. When it may do so is decided elsewhere.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stop_token>

#include <memlane/stream.hpp>

#include "base/sizes.hpp"
#include "device/gpu.hpp"

namespace memlane::detail {

/// A running operation's link to whoever watches it. By default no one does.
class Progress {
 public:
  using Scale = std::function<std::size_t(std::size_t)>;

  Progress() noexcept = default;
  Progress(std::stop_token stop, std::atomic<std::size_t>& done) noexcept
      : stop_(std::move(stop)), done_(&done) {}

  [[nodiscard]] bool can_stop() const noexcept { return stop_.stop_possible(); }
  [[nodiscard]] bool must_stop() const noexcept { return stop_.stop_requested(); }
  /// The first `bytes` have arrived.
  void report(std::size_t bytes) const noexcept {
    if (done_ == nullptr) return;
    done_->store(scale_ != nullptr ? (*scale_)(bytes) : bytes, std::memory_order_release);
  }
  /// For a part that counts in its own way. `scale` outlives the result, and does not throw.
  [[nodiscard]] Progress scaled(const Scale& scale) const noexcept {
    Progress part = *this;
    part.scale_ = &scale;
    return part;
  }

  /// Calls `part(offset, bytes)` for each step of `total` until it is told to stop, and reports
  /// after each. Gives how much was done.
  template <typename Part>
  [[nodiscard]] std::size_t in_steps(std::size_t total, std::size_t step, Part part) const {
    std::size_t done = 0;
    while (done != total && !must_stop()) {
      const std::size_t bytes = std::min(step, total - done);
      part(done, bytes);
      report(done += bytes);
    }
    return done;
  }

 private:
  std::stop_token stop_;
  std::atomic<std::size_t>* done_ = nullptr;
  const Scale* scale_ = nullptr;
};

/// What `Operation::queue` is good for, from most to least.
enum class Route : std::uint8_t {
  /// It needs nothing more of the host.
  queued,
  /// The same, but the call may block for scratch memory.
  scratch,
  /// The driver copies pageable memory, so it may block, or read ahead of the work on the stream.
  blocking,
  /// `run` is faster, but a graph can record `queue`.
  staged,
  /// There is only `run`.
  host,
};

/// Its bytes form one sequence, of which a prefix can be done alone.
class Operation {
 public:
  virtual ~Operation() = default;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Route route() const noexcept { return route_; }
  /// The GPU that it should run on. Null only for `Route::host`.
  [[nodiscard]] Gpu* gpu() const noexcept { return gpu_; }
  /// Whether the streams of `backend` can take it.
  [[nodiscard]] virtual bool fits(const Backend& backend) const noexcept {
    return &backend == gpu_;
  }
  /// How much is queued between two looks at a stop token.
  [[nodiscard]] std::size_t step() const noexcept { return step_; }
  /// False if its ends overlap: half of that could be neither continued nor undone.
  [[nodiscard]] bool is_divisible() const noexcept { return step_ != kIndivisible; }

  /// Called before `run`, once the call can no longer be refused and unless it was stopped already.
  /// It makes what such a call must not leave behind.
  virtual void accept() {}
  /// Queues a part on a stream that fits. `offset` is a multiple of `step()`.
  virtual void queue(const Stream& stream, std::size_t offset, std::size_t bytes) const;
  /// Does all of it strictly after the work on a stream that fits, and waits. The route is
  /// `blocking` or better.
  virtual void run_on(const Stream& stream);
  /// Does it now, after nothing, and gives the length of the prefix written: less than `size()`
  /// only if it was told to stop. Its memory is not touched again, even if this throws.
  virtual std::size_t run(const Progress& progress);

 protected:
  /// Each takes about 0.1 to 0.3 ms, which hides the pause between two steps.
  static constexpr std::size_t kLinkStep = 16 * kMiB;
  static constexpr std::size_t kDeviceStep = 128 * kMiB;
  static constexpr std::size_t kIndivisible = SIZE_MAX;

  Operation() noexcept = default;
  explicit Operation(std::size_t size) noexcept : size_(size) {}
  Operation(Operation&&) noexcept = default;
  Operation& operator=(Operation&&) noexcept = default;

  std::size_t size_ = 0;
  std::size_t step_ = kLinkStep;
  Gpu* gpu_ = nullptr;
  Route route_ = Route::host;
};

/// The GPU of a stream that is known to be on one.
[[nodiscard]] Gpu& gpu_of(const Stream& stream) noexcept;

}  // namespace memlane::detail
