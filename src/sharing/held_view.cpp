#include "sharing/held_view.hpp"

#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <memlane/error.hpp>

#include "device/access.hpp"
#include "device/message.hpp"
#include "device/per_process.hpp"
#include "memory/range_access.hpp"

namespace memlane::detail::sharing {
namespace {

/// Drops owners once their work has ended, so that no one else waits for that.
const Stream& custodian() {
  struct Custodian {
    Stream stream{Device::cpu()};
  };
  static constinit PerProcess<Custodian> custodian;
  return custodian.get().stream;
}

/// For when nothing can show that the work on the memory has ended.
void keep_for_good(const std::shared_ptr<const void>& owner) noexcept try {
  struct Kept {
    std::mutex mutex;
    std::vector<std::shared_ptr<const void>> owners;
  };
  static constinit PerProcess<Kept> kept;
  const std::lock_guard guard(kept.get().mutex);
  kept.get().owners.push_back(owner);
} catch (...) {
  report_current_exception("keeping shared memory");
}

void hold_for_work(const std::shared_ptr<const void>& owner, const Stream& stream) {
  Backend& backend = *Access::backend(stream);
  const CaptureStatus capture = backend.capture_status(stream.native());
  if (capture == CaptureStatus::active) {
    // A graph drops its token on a thread that may not call the driver.
    const auto pass = [held = owner](const void* /*none*/) mutable {
      custodian().enqueue([last = std::move(held)] {});
    };
    return backend.retain_in_graph(stream.native(), {nullptr, pass});
  }
  if (capture != CaptureStatus::none) return keep_for_good(owner);
  const Event end = stream.record();
  if (end.ready()) return;
  custodian().wait(end);
  custodian().enqueue([owner] {});
}

struct StreamHold {
  StreamHold() = default;
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
  ~StreamHold() {
    try {
      if (stream && !Access::backend(stream)->is_lost()) hold_for_work(owner, stream);
    } catch (const DeviceError& error) {
      if (!Access::backend(stream)->is_fatal(error.code())) keep_for_good(owner);
    } catch (const std::exception&) {
      keep_for_good(owner);
    }
  }

  std::shared_ptr<const void> owner;
  Stream stream;
};

/// For each live view of this process's own memory, the owner that it holds.
struct FirstOwners {
  static FirstOwners& instance() {
    static constinit PerProcess<FirstOwners> owners;
    return owners.get();
  }

  std::shared_ptr<const void> behind(const MemoryView& memory) {
    const std::lock_guard guard(mutex);
    const auto known = of.find(RangeAccess::storage(memory));
    return known != of.end() ? known->second.lock() : std::make_shared<MemoryView>(memory);
  }

  std::mutex mutex;
  std::map<const Storage*, std::weak_ptr<const void>> of;
};

}  // namespace

MemoryView held_view(void* pointer, std::size_t bytes, const Device& device,
                     BorrowOptions options) {
  const auto hold = std::make_shared<StreamHold>();
  hold->owner = std::exchange(options.owner, hold);
  options.kind = device.type() == DeviceType::cpu ? MemoryKind::shared : MemoryKind::device;
  MemoryView view = MemoryView::borrow(pointer, bytes, device, std::move(options));
  // Any thread may drop the view, and only the default stream follows every thread's own.
  const bool is_per_thread = view.stream().native() == handle_of(DefaultStream::per_thread);
  hold->stream = is_per_thread ? device.default_stream() : view.stream();
  return view;
}

MemoryView held_view(const MemoryView& memory, const Stream& stream) {
  FirstOwners& owners = FirstOwners::instance();
  const std::shared_ptr<const void> owner = owners.behind(memory);
  const Device device = memory.kind() == MemoryKind::shared ? Device::cpu() : memory.device();
  const MemoryView held = held_view(memory.data(), memory.size_bytes(), device,
                                    {.name = memory.name(), .stream = stream, .owner = owner});
  Storage* storage = RangeAccess::storage(held);
  MemoryView view;
  RangeAccess::assign(view, {storage, [held](const Storage* gone) {
                               FirstOwners& present = FirstOwners::instance();
                               const std::lock_guard erasing(present.mutex);
                               present.of.erase(gone);
                             }});
  const std::lock_guard guard(owners.mutex);
  owners.of.emplace(storage, owner);
  return view;
}

}  // namespace memlane::detail::sharing
