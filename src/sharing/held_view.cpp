#include "sharing/held_view.hpp"

#include <atomic>
#include <chrono>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <memlane/error.hpp>

#include "device/access.hpp"
#include "device/message.hpp"
#include "device/per_process.hpp"
#include "device/uncaptured_event.hpp"
#include "memory/range_access.hpp"

namespace memlane::detail::sharing {
namespace {

constexpr std::chrono::milliseconds kCapturePollInterval{1};
/// A bare stream cannot be left to the custodian, so the drop itself tries again. Another thread's
/// captures never end in step with this many attempts, and the caller's own does not end at all.
constexpr int kMostAttempts = 1000;
/// An event that fell into a capture which has ended since is refused like any bad argument.
constexpr int kMostDriverFailures = 16;

/// Drops owners once their work has ended, so that no one else waits for that.
const Stream& custodian() {
  struct Custodian {
    Stream stream{Device::cpu()};
  };
  static constinit PerProcess<Custodian> custodian;
  return custodian.get().stream;
}

/// An owner in a cell of its own, which can be kept for good with no more memory.
struct Custody {
  std::shared_ptr<const void> owner;
  Stream unfenced = {};  ///< A capture kept an event from marking the end of its earlier work.
  Custody* next_kept = nullptr;
};

/// For when nothing can show that the work on the memory has ended.
void keep_for_good(Custody* custody) noexcept {
  static constinit std::atomic<Custody*> kept{nullptr};
  custody->next_kept = kept.exchange(custody);
}

/// False if `wait` fails, and the stream's work may still run.
template <typename Wait>
bool has_ended_after(const Stream& stream, Wait wait) noexcept {
  try {
    wait();
    return true;
  } catch (const DeviceError& error) {
    return Access::backend(stream)->is_fatal(error.code());
  } catch (const std::exception&) {
    return false;
  }
}

/// What `attempt` gives; or false if a capture is in the way: one that ended during the call, that
/// an error has invalidated, or that bars the legacy stream.
template <typename Attempt>
bool unless_capture_interferes(Attempt attempt) {
  for (int failures = 1;; ++failures) {
    try {
      return attempt();
    } catch (const CaptureError&) {
      return false;
    } catch (const DeviceError&) {
      if (failures == kMostDriverFailures) throw;
    }
  }
}

bool finish_unless_capturing(const Stream& stream) {
  return unless_capture_interferes([&] {
    const std::optional<Event> end = record_unless_capturing(stream);
    if (end) end->synchronize();
    return end.has_value();
  });
}

/// Takes the cell, unless it throws.
void give_to_custodian(Custody* custody) {
  custodian().enqueue([custody] {
    const Stream stream = custody->unfenced;
    bool is_put_off = false;
    const auto finish = [&] {
      if (finish_unless_capturing(stream)) return;
      // It goes to the back of the queue, as the capturing thread may be waiting for this work.
      std::this_thread::sleep_for(kCapturePollInterval);
      give_to_custodian(custody);
      is_put_off = true;
    };
    if (stream && !has_ended_after(stream, finish)) return keep_for_good(custody);
    if (!is_put_off) delete custody;
  });
}

void hold_for_graph(const std::shared_ptr<const void>& owner, const Stream& stream) {
  // A bare stream may be gone before the graph is.
  const Stream unfenced = Access::state(stream) != nullptr ? stream : Stream();
  // A graph drops its token on a thread that may not call the driver.
  std::shared_ptr<Custody> token(new Custody{owner, unfenced}, [](Custody* custody) {
    try {
      give_to_custodian(custody);
    } catch (const std::exception&) {
      keep_for_good(custody);
    }
  });
  Access::backend(stream)->retain_in_graph(stream.native(), std::move(token));
}

/// Afterwards the cell may be destroyed, if it was not taken.
void hold_for_work(std::unique_ptr<Custody>& custody, const Stream& stream) {
  bool is_pending = false;
  const auto hold = [&] {
    const std::optional<Event> end = record_unless_capturing(stream);
    is_pending = end && !end->ready();
    if (is_pending) custodian().wait(*end);
    if (!end) hold_for_graph(custody->owner, stream);
    return true;
  };
  for (int attempts = 1; !unless_capture_interferes(hold); ++attempts) {
    if (Access::state(stream) != nullptr) {
      custody->unfenced = stream;
      break;
    }
    if (attempts == kMostAttempts) return keep_for_good(custody.release());
  }
  if (!is_pending && !custody->unfenced) return;
  give_to_custodian(custody.get());
  static_cast<void>(custody.release());
}

struct StreamHold {
  StreamHold() = default;
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
  ~StreamHold() {
    try {
      if (stream && !Access::backend(stream)->is_lost()) hold_for_work(custody, stream);
    } catch (const std::exception&) {
      if (!has_ended_after(stream, [&] { stream.synchronize(); })) keep_for_good(custody.release());
    }
  }

  std::unique_ptr<Custody> custody = std::make_unique<Custody>();
  Stream stream;
};

/// For each live view of this process's own memory, the owner that it holds.
struct FirstOwners {
  std::shared_ptr<const void> behind(const MemoryView& memory) {
    const std::lock_guard guard(mutex);
    const auto known = of.find(RangeAccess::storage(memory));
    return known != of.end() ? known->second.lock() : std::make_shared<MemoryView>(memory);
  }

  void forget(const Storage* gone) noexcept {
    const std::lock_guard guard(mutex);
    of.erase(gone);
  }

  std::mutex mutex;
  std::map<const Storage*, std::weak_ptr<const void>> of;
};

constinit PerProcess<FirstOwners> first_owners;

}  // namespace

MemoryView held_view(void* pointer, std::size_t bytes, const Device& device,
                     BorrowOptions options) {
  const auto hold = std::make_shared<StreamHold>();
  hold->custody->owner = std::exchange(options.owner, hold);
  options.kind = device.type() == DeviceType::cpu ? MemoryKind::shared : MemoryKind::device;
  MemoryView view = MemoryView::borrow(pointer, bytes, device, std::move(options));
  // Any thread may drop the view, and only the default stream follows every thread's own.
  const bool is_per_thread = view.stream().native() == handle_of(DefaultStream::per_thread);
  hold->stream = is_per_thread ? device.default_stream() : view.stream();
  return view;
}

MemoryView held_view(const MemoryView& memory, const Stream& stream) {
  FirstOwners& owners = first_owners.get();
  const std::shared_ptr<const void> owner = owners.behind(memory);
  const Device device = memory.kind() == MemoryKind::shared ? Device::cpu() : memory.device();
  const MemoryView held = held_view(memory.data(), memory.size_bytes(), device,
                                    {.name = memory.name(), .stream = stream, .owner = owner});
  Storage* storage = RangeAccess::storage(held);
  MemoryView view;
  RangeAccess::assign(view, {storage, [held](const Storage* gone) {
                               if (FirstOwners* present = first_owners.find())
                                 present->forget(gone);
                             }});
  const std::lock_guard guard(owners.mutex);
  owners.of.emplace(storage, owner);
  return view;
}

}  // namespace memlane::detail::sharing
