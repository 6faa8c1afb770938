#include "sync/custody.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include <memlane/error.hpp>

#include "base/per_process.hpp"
#include "device/access.hpp"
#include "sync/timeline.hpp"

namespace memlane::detail {
namespace {

constinit thread_local int late_drops = 0;
constinit thread_local bool is_drainer = false;

/// For when nothing can show that the work on the memory has ended.
void keep_for_good(std::unique_ptr<Custody> custody) noexcept {
  static constinit std::atomic<Custody*> kept{nullptr};
  Custody* cell = custody.release();
  cell->next = kept.exchange(cell);
}

/// False if `wait` fails, and the work may still run.
template <typename Wait>
bool has_ended_after(const Backend& backend, Wait wait) noexcept {
  try {
    wait();
    return true;
  } catch (const DeviceError& error) {
    return backend.is_fatal(error.code());
  } catch (const std::exception&) {
    return false;
  }
}

bool is_capturing(const Backend& backend, const Stream& stream) noexcept {
  try {
    return stream && backend.capture_status(stream.native()) != CaptureStatus::none;
  } catch (const std::exception&) {
    return false;
  }
}

/// Drains one device, once for all the cells that came meanwhile. It has a thread only while it has
/// cells. It uses no CPU stream, or waiting for the CPU streams would wait for a whole GPU.
class Drainer {
 public:
  [[nodiscard]] bool has_thread() const noexcept { return has_thread_.load(); }

  /// Throws if there is no thread to be had.
  void start(Backend& backend, std::unique_ptr<Custody>& custody) {
    const std::lock_guard guard(mutex_);
    if (!has_thread_) std::thread([this, &backend] { run(backend); }).detach();
    has_thread_ = true;
    push(std::move(custody));
  }

  /// The cell goes with the next one that gets a thread.
  void park(std::unique_ptr<Custody> custody) noexcept {
    const std::lock_guard guard(mutex_);
    push(std::move(custody));
  }

 private:
  /// Nothing tells when a capture ends, or when a driver that has refused a call will take it.
  static constexpr std::chrono::milliseconds kRespite{10};

  void run(Backend& backend) noexcept {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    pthread_setname_np(pthread_self(), "memlane-drain");
    is_drainer = true;
    while (Custody* taken = take_all()) {
      Custody* cell = park_captured(taken, backend);
      if (cell == nullptr) {
        std::this_thread::sleep_for(kRespite);
        continue;
      }
      while (!has_ended_after(backend, [&] { backend.drain(); })) {
        std::this_thread::sleep_for(kRespite);
      }
      while (cell != nullptr) delete std::exchange(cell, cell->next);
    }
  }

  /// Returns the other cells.
  Custody* park_captured(Custody* all, const Backend& backend) noexcept {
    Custody* due = nullptr;
    while (all != nullptr) {
      Custody* cell = std::exchange(all, all->next);
      if (is_capturing(backend, cell->captured)) {
        park(std::unique_ptr<Custody>(cell));
      } else {
        cell->next = std::exchange(due, cell);
      }
    }
    return due;
  }

  void push(std::unique_ptr<Custody> custody) noexcept {
    custody->next = waiting_;
    waiting_ = custody.release();
  }

  Custody* take_all() noexcept {
    const std::lock_guard guard(mutex_);
    has_thread_ = waiting_ != nullptr;
    return std::exchange(waiting_, nullptr);
  }

  std::mutex mutex_;
  Custody* waiting_ = nullptr;
  std::atomic<bool> has_thread_{false};  // Changes under the mutex.
};

constexpr std::size_t kMostDevices = 256;
constinit PerProcess<std::array<Drainer, kMostDevices>> drainers;

Drainer& drainer_of(const Backend& backend) {
  const int slot = backend.type() == DeviceType::cpu ? 0 : backend.index() + 1;
  return drainers.get().at(static_cast<std::size_t>(slot));
}

/// Takes the cell, unless there is no memory or thread for that.
bool try_drain_in_background(std::unique_ptr<Custody>& custody, Backend& backend) noexcept {
  try {
    drainer_of(backend).start(backend, custody);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

/// Takes the cell, unless it throws.
void release_after_event(std::unique_ptr<Custody>& custody, const NativeEvent& end) {
  struct Custodian {
    Stream stream{Device::cpu()};
  };
  static constinit PerProcess<Custodian> custodian;
  const Stream& stream = custodian.get().stream;
  Access::backend(stream)->wait(stream.native(), end);
  stream.enqueue([cell = custody.get()] { delete cell; });
  static_cast<void>(custody.release());
}

void release_after_graph(std::unique_ptr<Custody> custody, Backend& backend,
                         GraphCapture& capture) noexcept {
  try {
    static_cast<void>(drainer_of(backend));  // There may be no memory for it when the graph ends.
    // No event can mark the end of the stream's work from before the capture, so a drain does.
    std::shared_ptr<Custody> token(new Custody(custody->owner), [&backend](Custody* cell) {
      release_after_drain(std::unique_ptr<Custody>(cell), backend);
    });
    capture.retain(std::move(token));
  } catch (const std::exception&) {
    keep_for_good(std::move(custody));
  }
}

/// An event after the stream's work. Null if a capture may be in the way.
std::shared_ptr<NativeEvent> try_fence(Backend& backend, NativeStream stream) {
  std::shared_ptr<NativeEvent> event = backend.create_event();
  return try_record(*event, stream) ? event : nullptr;
}

}  // namespace

LateDrop::LateDrop() noexcept { ++late_drops; }

LateDrop::~LateDrop() { --late_drops; }

bool LateDrop::may_have_outlived(const Stream& stream) noexcept {
  return late_drops != 0 && Access::state(stream) == nullptr &&
         !is_default_handle(stream.native()) &&
         !Access::backend(stream)->is_default(stream.native());
}

void release_after(std::unique_ptr<Custody> custody, const Stream& stream,
                   Joining joining) noexcept {
  Backend& backend = *Access::backend(stream);
  if (backend.is_lost()) return;
  if (LateDrop::may_have_outlived(stream)) return release_after_drain(std::move(custody), backend);
  bool is_in_graph = false;
  try {
    if (joining == Joining::yes &&
        backend.capture_status(stream.native()) == CaptureStatus::active) {
      is_in_graph = true;
      if (const auto capture = backend.visit_capture(stream.native()).capture) {
        return release_after_graph(std::move(custody), backend, *capture);
      }
      is_in_graph = false;
    }
    if (const auto end = try_fence(backend, stream.native())) {
      if (!end->ready()) release_after_event(custody, *end);
      return;
    }
  } catch (const std::exception&) {
    if (is_in_graph) return keep_for_good(std::move(custody));
    // A drain needs neither an event nor the stream.
  }
  if (Access::state(stream) != nullptr) custody->captured = stream;
  if (try_drain_in_background(custody, backend)) return;
  const auto wait_here = [&] {
    const bool is_safe = backend.between_captures(stream.native(), [] {});
    is_safe ? backend.synchronize(stream.native()) : backend.drain();
  };
  if (!has_ended_after(backend, wait_here)) release_after_drain(std::move(custody), backend);
}

void release_after_drain(std::unique_ptr<Custody> custody, Backend& backend) noexcept {
  if (backend.is_lost() || try_drain_in_background(custody, backend)) return;
  try {
    Drainer& drainer = drainer_of(backend);
    drainer.park(std::exchange(custody, nullptr));
  } catch (const std::exception&) {
    keep_for_good(std::move(custody));
  }
}

bool is_draining_elsewhere() noexcept {
  const auto* all = drainers.find();
  return !is_drainer && all != nullptr && std::ranges::any_of(*all, &Drainer::has_thread);
}

void hold_for_stream(std::shared_ptr<const void> owner, const Stream& stream) {
  release_after(std::make_unique<Custody>(std::move(owner)), stream, Joining::no);
}

void hold_for_device(std::shared_ptr<const void> owner, const Device& device) {
  release_after_drain(std::make_unique<Custody>(std::move(owner)), Access::backend(device));
}

}  // namespace memlane::detail
