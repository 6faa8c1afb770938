#include "sharing/held_view.hpp"

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/per_process.hpp"
#include "memory/range_access.hpp"
#include "sync/custody.hpp"

namespace memlane::detail::sharing {
namespace {

struct StreamHold {
  StreamHold() = default;
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
  ~StreamHold() {
    if (stream) release_after(std::move(custody), stream, Joining::yes);
  }

  std::unique_ptr<Custody> custody = std::make_unique<Custody>(nullptr);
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
