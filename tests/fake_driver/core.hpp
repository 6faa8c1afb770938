// The state that all parts of the fake share. One lock guards the whole fake, and everything
// outside control.hpp is called with it held.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <mutex>

#include "fake_driver/control.hpp"

namespace memlane::testing::fake {

/// A device, and also its primary context: the handle of that is this object's address.
struct Gpu {
  std::size_t capacity = kDefaultCapacity;
  std::size_t used = 0;
  bool faulted = false;
  std::uint64_t resets = 0;  ///< Of the primary context.
  int lock_holds = 0;  ///< Callbacks that run under the context's lock, which keeps captures off.
  char green = 0;      ///< Its address is the handle of the device's one green context.
  /// Its address is the handle of the one that `cuCtxCreate` gives, and it is that one's id. Zero
  /// while there is none.
  std::uint64_t created = 0;
};

/// A green context is a part of the primary one. A created one has its own events and waits.
enum class ContextKind { primary, green, created };

struct Settings {
  std::size_t host_capacity = std::size_t{8} << 30;
  bool virtual_memory = true;
  bool peer_access = false;
  bool pageable_access = false;
  bool connected = true;
  bool rdma_works = true;
  std::optional<std::size_t> file_cache;  ///< Set for integrated devices.
  bool deinitialized = false;
  /// Long enough for the caller to make many more calls first.
  std::chrono::microseconds lag{500};
};

struct FailureOrder {
  std::string function;
  std::size_t calls_to_spare = 0;
  std::size_t calls_to_fail = 0;
  CUresult result = CUDA_SUCCESS;
  bool fired = false;
};

struct Core {
  std::mutex mutex;
  std::array<Gpu, kDeviceCount> gpus;
  Settings settings;
  FailureOrder failure;
  bool started = false;
  bool forked = false;  ///< After it had started.
  std::map<std::string_view, std::size_t> calls;
  std::vector<std::string> violations;
  /// Destructors of user objects, to be run as soon as the lock can be dropped.
  std::vector<std::function<void()>> due_callbacks;
};

/// Never destroyed, like the rest of the fake's state, so it can be called while the process exits.
[[nodiscard]] Core& core();

/// What the driver keeps for each thread.
struct ThreadState {
  Gpu* current = nullptr;
  ContextKind context = ContextKind::primary;  ///< Which of that device's is current.
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool in_callback = false;
  std::string_view function;  ///< The one being served.
};

[[nodiscard]] ThreadState& this_thread();

/// Thrown to end a call with an error.
struct Refusal {
  CUresult result;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Refusal{otherwise};
}

void record_violation(std::string what);
/// Refuses a call that no correct program makes, and records that.
[[noreturn]] void refuse_misuse(const std::string& what, CUresult result);

/// Runs the caller's code with the lock dropped; the driver may not be called from it.
void run_callback(const std::function<void()>& callback);
void run_due_callbacks();

[[nodiscard]] Gpu& gpu_at(int index);
[[nodiscard]] Gpu& gpu_of(CUcontext context);
[[nodiscard]] CUcontext context_of(Gpu& gpu, ContextKind kind = ContextKind::primary);
[[nodiscard]] Gpu& current_gpu();
[[nodiscard]] int index_of(const Gpu& gpu);
/// Refuses with the sticky error, once work on the device has faulted.
void require_healthy(const Gpu& gpu);

}  // namespace memlane::testing::fake
