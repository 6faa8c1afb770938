// What the layers above need from a device. `cpu/` and `cuda/` implement it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <memlane/device.hpp>
#include <memlane/stream.hpp>

#include "base/function_ref.hpp"
#include "base/immortal.hpp"
#include "device/graph_capture.hpp"
#include "device/memory_source.hpp"

namespace memlane::detail {

/// Whether the handle names the legacy or the per-thread default stream, and so no device.
[[nodiscard]] inline bool is_default_handle(NativeStream stream) noexcept {
  return stream == handle_of(DefaultStream::legacy) ||
         stream == handle_of(DefaultStream::per_thread);
}

enum class CaptureStatus : std::uint8_t {
  none,
  active,
  invalidated,  ///< The capture has failed but not yet ended; nothing in it will run.
};

/// An event that can be recorded again while no one else holds it.
class NativeEvent : public std::enable_shared_from_this<NativeEvent> {
 public:
  explicit NativeEvent(Backend& backend) noexcept : backend_(backend) {}
  virtual ~NativeEvent() = default;
  NativeEvent(const NativeEvent&) = delete;
  NativeEvent& operator=(const NativeEvent&) = delete;

  [[nodiscard]] Backend& backend() const noexcept { return backend_; }

  /// `stream` belongs to the event's backend.
  virtual void record(NativeStream stream) = 0;
  /// Both are legal while other streams capture.
  [[nodiscard]] virtual bool ready() const = 0;
  virtual void synchronize() const = 0;
  /// Waits on the way out of an error, which does not show that the work is over. Hides any other.
  void drain() const noexcept;
  /// False if the event may depend on the very work that this thread is running.
  [[nodiscard]] virtual bool can_be_awaited() const noexcept { return true; }
  /// True if it certainly does.
  [[nodiscard]] virtual bool awaits_this_thread() const noexcept { return false; }

 private:
  Backend& backend_;
};

/// One device. Backends are never destroyed, are thread-safe, and leave the caller's current CUDA
/// context as it was. A stream argument is never null, and has passed `check_stream` or
/// `stream_id`.
class Backend {
 public:
  constexpr Backend(DeviceType type, int index) noexcept : type_(type), index_(index) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  [[nodiscard]] DeviceType type() const noexcept { return type_; }
  [[nodiscard]] int index() const noexcept { return index_; }
  /// "cpu" or "cuda:N".
  [[nodiscard]] std::string name() const;

  /// True for a GPU in a forked child, where nothing may call the driver or take its locks.
  [[nodiscard]] bool is_lost() const noexcept { return lost_.load(std::memory_order_relaxed); }
  void mark_lost() noexcept { lost_.store(true, std::memory_order_relaxed); }
  /// Throws `DeviceUnavailable` if the device is lost.
  void require_usable(const char* operation) const {
    if (is_lost()) throw_lost(operation);
  }

  [[nodiscard]] Immortal<StreamState>& default_stream_state() noexcept { return default_stream_; }

  /// Whether a `DeviceError` with this code means that the device will do no more work.
  [[nodiscard]] virtual bool is_fatal(int code) const noexcept = 0;

  [[nodiscard]] virtual std::string model() const = 0;
  [[nodiscard]] virtual MemInfo mem_info() const = 0;
  [[nodiscard]] virtual MemorySource& memory(MemoryKind kind) = 0;

  [[nodiscard]] virtual NativeStream create_stream() = 0;
  /// Returns at once; queued work still runs.
  virtual void destroy_stream(NativeStream stream) noexcept = 0;
  /// Whether the handle is a name for the default stream.
  [[nodiscard]] virtual bool is_default(NativeStream stream) const noexcept = 0;
  /// Whether a null handle means `default_stream` on this thread: not under another context.
  [[nodiscard]] virtual bool owns_null_stream() const { return true; }
  /// Throws `std::invalid_argument` if not, since work on the one would not follow the other's.
  void require_null_stream() const;
  /// Throws `std::invalid_argument` unless the stream is this device's. Legal during capture;
  /// in one that is invalidated, the driver does not tell, and any stream passes.
  virtual void check_stream(NativeStream stream) const = 0;
  /// Unique for the life of the process, unlike the handle. The stream must not be capturing.
  [[nodiscard]] virtual std::uint64_t stream_id(NativeStream stream) const = 0;
  /// True only if the stream is idle and that costs no driver call to know.
  [[nodiscard]] virtual bool known_idle(NativeStream stream) const = 0;
  virtual void synchronize(NativeStream stream) = 0;
  /// Says that the device's memory is used in the stream's context while the result or `graph`
  /// lives, and in the current one now. Null unless the program has created either.
  [[nodiscard]] virtual std::shared_ptr<const void> use_context(
      NativeStream /*stream*/, const std::weak_ptr<const void>& /*graph*/) {
    return nullptr;
  }
  [[nodiscard]] std::shared_ptr<const void> use_current_context() {
    return use_context(handle_of(DefaultStream::legacy), {});
  }
  /// For the fast paths: true only if `use_context` would do nothing.
  [[nodiscard]] virtual bool is_in_primary_context(NativeStream /*stream*/) const { return true; }
  /// Whether a created context may have work left.
  [[nodiscard]] virtual bool has_other_contexts() const noexcept { return false; }
  /// Waits for all the work that was queued on the device: on any stream of the primary context,
  /// the current one and those that are in use. It is legal during any capture. Like `cudaFree`, it
  /// may hold up other threads' calls to the driver.
  virtual void drain() = 0;
  virtual void enqueue(NativeStream stream, std::function<void()> work) = 0;

  [[nodiscard]] virtual std::shared_ptr<NativeEvent> create_event() = 0;
  /// Whether this device's streams can wait for `other`'s events without blocking the host.
  [[nodiscard]] bool can_wait_for(const Backend& other) const noexcept {
    return type_ == DeviceType::cpu || other.type_ == DeviceType::cuda;
  }
  /// Requires `can_wait_for(event.backend())`.
  virtual void wait(NativeStream stream, const NativeEvent& event) = 0;

  /// Safe to ask of any live handle.
  [[nodiscard]] virtual CaptureStatus capture_status(NativeStream stream) const = 0;
  /// The same as a framework means the handle: a per-thread stream is the current context's.
  [[nodiscard]] virtual CaptureStatus capture_status_here(NativeStream stream) const {
    return capture_status(stream);
  }
  /// That for the fast paths: false also if asking fails.
  [[nodiscard]] virtual bool known_not_capturing(NativeStream stream) const noexcept = 0;
  /// Says that this thread has just made the stream, whose handle may have been another's.
  virtual void note_new(NativeStream /*stream*/) noexcept {}
  /// Says that this thread queues work on the stream, so that no other may capture it just now.
  virtual void note_user(NativeStream /*stream*/) noexcept {}
  /// Says that this thread is about to begin a capture on the stream.
  virtual void expect_capture(NativeStream /*stream*/) noexcept {}
  /// For a free or a poll, which may come from any thread at any time. Calls `touch`, which may use
  /// the stream and must not wait, while no capture is under way there and none begins. False if it
  /// cannot.
  [[nodiscard]] virtual bool between_captures(NativeStream /*stream*/, FunctionRef touch) {
    touch();
    return true;
  }
  /// Unique for the life of the process. The caller may queue work in the stream's active capture.
  [[nodiscard]] virtual std::uint64_t capture_id(NativeStream stream) const = 0;
  /// The same for that capture itself. Throws `CaptureError` if it has ended or is invalidated.
  [[nodiscard]] virtual std::shared_ptr<GraphCapture> join_capture(NativeStream stream) = 0;
  /// Whether the stream is in a capture that was joined there. It may have been destroyed.
  [[nodiscard]] virtual bool is_in_joined_capture(NativeStream /*stream*/) { return false; }
  /// For a free that has found the stream in an active capture. If no call has joined that yet,
  /// this may wait some milliseconds for it to end.
  [[nodiscard]] virtual CaptureVisit visit_capture(NativeStream stream) = 0;

 protected:
  ~Backend() = default;

 private:
  [[noreturn]] void throw_lost(const char* operation) const;

  DeviceType type_;
  int index_;
  std::atomic<bool> lost_{false};
  Immortal<StreamState> default_stream_;
};

}  // namespace memlane::detail
