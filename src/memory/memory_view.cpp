#include <memlane/memory_view.hpp>

#include <ostream>

#include <memlane/device_memory.hpp>

#include "memory/describe.hpp"
#include "memory/range_access.hpp"
#include "memory/range_copy.hpp"
#include "memory/storage.hpp"

namespace memlane {
namespace detail {

Device MemoryRange::device() const noexcept {
  return storage_ ? storage_->device() : Device::cpu();
}

MemoryKind MemoryRange::kind() const noexcept {
  return storage_ ? storage_->kind() : MemoryKind::host;
}

bool MemoryRange::is_host_accessible() const noexcept {
  return device().is_host_accessible(kind());
}

bool MemoryRange::is_device_accessible() const noexcept {
  return device().is_device_accessible(kind());
}

std::string MemoryRange::name() const { return storage_ ? storage_->name() : std::string(); }

Stream MemoryRange::stream() const {
  return storage_ ? storage_->stream() : Device::cpu().default_stream();
}

MemoryView MemoryRange::view() const noexcept {
  MemoryView whole;
  static_cast<MemoryRange&>(whole) = *this;
  return whole;
}

MemoryView MemoryRange::view(std::size_t offset, std::size_t bytes) const {
  require_within("view", *this, offset, bytes);
  MemoryView part = view();
  part.data_ = data<std::byte>() + offset;
  part.size_ = bytes;
  return part;
}

}  // namespace detail

MemoryView::MemoryView(const DeviceMemory& buffer) noexcept : MemoryRange(buffer) {}

MemoryView MemoryView::borrow(void* pointer, std::size_t bytes, const Device& device,
                              BorrowOptions options) {
  MemoryView view;
  detail::RangeAccess::assign(
      view, std::make_shared<detail::Storage>(pointer, bytes, device, std::move(options)));
  return view;
}

std::string to_string(const MemoryView& view) { return detail::print("MemoryView", view); }

std::ostream& operator<<(std::ostream& out, const MemoryView& view) {
  return out << to_string(view);
}

}  // namespace memlane
