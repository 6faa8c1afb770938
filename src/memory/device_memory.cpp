#include <memlane/device_memory.hpp>

#include <ostream>
#include <stdexcept>
#include <utility>

#include <memlane/any_tensor.hpp>

#include "base/forked_children.hpp"
#include "device/access.hpp"
#include "device/cpu/memory_files.hpp"
#include "memory/describe.hpp"
#include "memory/range_access.hpp"
#include "memory/range_copy.hpp"
#include "memory/storage.hpp"
#include "transfer/blocking.hpp"

namespace memlane {
namespace {

using detail::RangeAccess;
using detail::Storage;

/// An empty buffer gets storage only when it has a name or a stream to remember.
Storage& storage_for_labels(DeviceMemory& buffer) {
  if (RangeAccess::storage(buffer) == nullptr) {
    RangeAccess::assign(buffer,
                        std::make_shared<Storage>(nullptr, 0, Device::cpu(), BorrowOptions{}));
  }
  return *RangeAccess::storage(buffer);
}

std::shared_ptr<Storage> kept_for_forked_children(const std::shared_ptr<Storage>& storage) {
  const auto leave_bare_stream = [kept = storage.get()] {
    const Stream stream = kept->stream();
    if (detail::Access::state(stream) == nullptr) kept->set_stream({});  // It may be gone by then.
  };
  return {detail::outlast_children(storage, leave_bare_stream), storage.get()};
}

bool is_ordinary_memory_of(const DeviceMemory& buffer, const Device& device) {
  return buffer.device() == device &&
         buffer.kind() == detail::canonical_kind(device, MemoryKind::device);
}

DeviceMemory duplicate(const char* operation, const DeviceMemory& source, const Device& device,
                       BufferOptions options) {
  DeviceMemory result;
  try {
    if (const Storage* storage = RangeAccess::storage(source)) {
      options.alignment = storage->alignment();
      // Refused before allocating, because a capture would keep the new memory for its graph.
      if (!source.empty()) detail::require_waitable(storage->ordering_stream());
    }
    result = DeviceMemory(source.size_bytes(), device, std::move(options));
  } catch (...) {
    detail::rethrow_within(std::string(operation) + ": " + detail::describe(source));
  }
  detail::copy_whole(operation, result, source);
  return result;
}

}  // namespace

DeviceMemory::DeviceMemory(std::size_t bytes, const Device& device, BufferOptions options) {
  auto storage = std::make_shared<Storage>(bytes, device, std::move(options));
  if (storage->kind() == MemoryKind::shared) storage = kept_for_forked_children(storage);
  RangeAccess::assign(*this, std::move(storage));
}

DeviceMemory::DeviceMemory(AnyTensor&& tensor) noexcept : DeviceMemory(tensor.release()) {}

void DeviceMemory::set_name(std::string_view name) {
  storage_for_labels(*this).set_name(std::string(name));
}

void DeviceMemory::set_stream(const Stream& stream) {
  storage_for_labels(*this).set_stream(stream);
}

DeviceMemory DeviceMemory::copy() const {
  const Storage* storage = RangeAccess::storage(*this);
  if (storage == nullptr) return {};
  // A forked child cannot allocate from its parent's shared memory.
  const bool is_inherited = kind() == MemoryKind::shared && !detail::is_in_own_memory_file(data());
  return duplicate("copy", *this, device(),
                   {.name = name(),
                    .stream = stream(),
                    .pool = is_inherited ? std::optional(device().pool(kind())) : storage->pool()});
}

DeviceMemory DeviceMemory::copy_to(const Device& device, std::string_view name) const {
  if (is_ordinary_memory_of(*this, device)) {
    throw std::invalid_argument("copy_to: " + detail::describe(*this) + " is on " +
                                to_string(device) + " already; use copy() for a second buffer");
  }
  return duplicate("copy_to", *this, device, detail::named(name));
}

DeviceMemory DeviceMemory::move_to(const Device& device) && {
  if (is_ordinary_memory_of(*this, device)) return take();
  DeviceMemory moved = duplicate("move_to", *this, device, {.name = name()});
  reset();
  return moved;
}

std::string to_string(const DeviceMemory& buffer) { return detail::print("DeviceMemory", buffer); }

std::ostream& operator<<(std::ostream& out, const DeviceMemory& buffer) {
  return out << to_string(buffer);
}

}  // namespace memlane
