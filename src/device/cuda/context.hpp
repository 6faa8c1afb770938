// A GPU's primary context, and the scopes that make driver calls safe from any thread.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include <memlane/error.hpp>

#include "device/backend.hpp"
#include "device/cuda/driver.hpp"
#include "device/cuda/kernel_module.hpp"

namespace memlane::detail::cuda {

class Context {
 public:
  Context(const Driver& driver, const Backend& owner) noexcept : driver_(driver), owner_(owner) {}

  [[nodiscard]] const Driver& driver() const noexcept { return driver_; }
  [[nodiscard]] const Backend& owner() const noexcept { return owner_; }
  [[nodiscard]] CUdevice device() const;
  [[nodiscard]] int attribute(CUdevice_attribute attribute) const;
  /// The primary context, retained on first use and for good. That use also loads the kernels.
  [[nodiscard]] CUcontext handle() const {
    CUcontext context = handle_.load(std::memory_order_acquire);
    return context != nullptr ? context : open();
  }
  [[nodiscard]] bool is_open() const noexcept { return handle_.load() != nullptr; }
  /// Null if the kernels could not be loaded.
  [[nodiscard]] const KernelModule* kernel_module() const;

  /// Throws `OutOfMemory` or `DeviceError` unless `result` is a success.
  void check(CUresult result, const char* call) const {
    if (result != CUDA_SUCCESS) fail(result, call);
  }

  /// Runs a call that gives something back. True if that is gone: the call succeeded, or the
  /// driver, the context or (in a forked child) the GPU had gone first.
  template <typename Call>
  bool release(Call call) const noexcept;

 private:
  [[nodiscard]] CUcontext open() const;
  [[noreturn]] void fail(CUresult result, const char* call) const;

  const Driver& driver_;
  const Backend& owner_;
  mutable std::atomic<CUcontext> handle_{nullptr};
  mutable std::mutex opening_;
  /// Set before the handle is.
  mutable std::optional<KernelModule> kernel_module_;
};

/// Null if this thread has none.
[[nodiscard]] inline CUcontext current_context(const Context& context) {
  CUcontext current = nullptr;
  context.check(context.driver().cuCtxGetCurrent(&current), "cuCtxGetCurrent");
  return current;
}

/// Makes a context current, and puts the caller's back.
class CurrentScope {
 public:
  explicit CurrentScope(const Context& context) : CurrentScope(context, context.handle()) {}
  /// Does nothing for an ordinary stream, which carries its own context; a default stream's
  /// handle is resolved through the current one.
  CurrentScope(const Context& context, CUstream stream)
      : CurrentScope(context, is_default_handle(stream) ? context.handle() : nullptr) {}
  /// Does nothing if `wanted` is null.
  CurrentScope(const Context& context, CUcontext wanted) : driver_(context.driver()) {
    if (wanted != nullptr) enter(context, wanted);
  }
  ~CurrentScope() {
    if (switched_) driver_.cuCtxSetCurrent(previous_);
  }
  CurrentScope(const CurrentScope&) = delete;
  CurrentScope& operator=(const CurrentScope&) = delete;

 private:
  void enter(const Context& context, CUcontext wanted);

  const Driver& driver_;
  CUcontext previous_ = nullptr;
  bool switched_ = false;
};

/// Lifts the bar on "unsafe" calls, which would otherwise ruin any thread's global-mode capture.
class RelaxedScope {
 public:
  explicit RelaxedScope(const Context& context) : driver_(context.driver()) {
    context.check(driver_.cuThreadExchangeStreamCaptureMode(&mode_),
                  "cuThreadExchangeStreamCaptureMode");
  }
  ~RelaxedScope() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedScope(const RelaxedScope&) = delete;
  RelaxedScope& operator=(const RelaxedScope&) = delete;

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Both scopes, for the calls that make, destroy or write to things.
class CallScope {
 public:
  explicit CallScope(const Context& context) : relaxed_(context), current_(context) {}

 private:
  RelaxedScope relaxed_;
  CurrentScope current_;
};

/// The scope for a call that queues on a stream or waits for it. Any such use of the legacy stream
/// ruins a capture on a blocking stream, so it is refused first.
class StreamScope {
 public:
  StreamScope(const Context& context, CUstream stream) : current_(context, stream) {
    if (stream != CU_STREAM_LEGACY) return;
    CUstreamCaptureStatus status{};
    if (context.driver().cuStreamIsCapturing(stream, &status) ==
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
      throw CaptureError("the default stream cannot be used while a blocking stream is captured");
    }
  }

 private:
  CurrentScope current_;
};

/// Safe to ask at any time. The legacy stream counts as active while a blocking stream is captured.
/// A default stream is the current context's.
[[nodiscard]] inline CaptureStatus current_capture_status(const Context& context, CUstream stream) {
  CUstreamCaptureStatus status{};
  const CUresult result = context.driver().cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return CaptureStatus::active;
  context.check(result, "cuStreamIsCapturing");
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureStatus::none;
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? CaptureStatus::active
                                                   : CaptureStatus::invalidated;
}

/// The same, but that a default stream is the primary context's.
[[nodiscard]] inline CaptureStatus capture_status(const Context& context, CUstream stream) {
  const CurrentScope current(context, stream);
  return current_capture_status(context, stream);
}

[[nodiscard]] inline bool is_capturing(const Context& context, CUstream stream) {
  return capture_status(context, stream) != CaptureStatus::none;
}

/// Waits for every stream of this thread's context. It is legal during any capture.
void drain_current_context(const Context& context);

/// Whether an error means that the driver has shut down or the context was destroyed.
[[nodiscard]] inline bool means_gone(int result) noexcept {
  return result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

template <typename Call>
bool Context::release(Call call) const noexcept {
  if (owner_.is_lost()) return true;
  try {
    const CallScope scope(*this);
    const CUresult result = call();
    return result == CUDA_SUCCESS || means_gone(result);
  } catch (const DeviceError& error) {
    return means_gone(error.code());
  } catch (...) {
    return false;
  }
}

}  // namespace memlane::detail::cuda
