// Views of memory, and the copies and fills that they share with buffers.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include <memlane/device.hpp>
#include <memlane/export.hpp>
#include <memlane/stream.hpp>

namespace memlane {

class DeviceMemory;
class MemoryView;

/// The optional last argument of a copy or a fill.
struct TransferOptions {
  /// A stream of any device. The operation follows the work queued so far on it, and on the
  /// streams of the buffers that it touches.
  Stream stream = {};
};

namespace detail {

class Storage;
struct RangeAccess;

/// An array, vector or span whose elements may be copied as bytes.
template <typename Elements>
concept HostElements = std::is_trivially_copyable_v<typename decltype(std::span(
    std::declval<Elements&>()))::element_type>;

/// What `DeviceMemory` and `MemoryView` can both do. As with a smart pointer, `const` covers the
/// handle and not the bytes.
///
/// Copies and fills return when the bytes have arrived. They throw `std::out_of_range` for a range
/// outside this one and `CaptureError` if a stream that they would wait for is being captured.
class MEMLANE_API MemoryRange {
 public:
  template <typename T = void>
  [[nodiscard]] T* data() const noexcept {
    return static_cast<T*>(data_);
  }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  /// The device that the memory was made for; the CPU if there is no memory.
  [[nodiscard]] Device device() const noexcept;
  /// On the CPU, `MemoryKind::host` whichever kind was asked for.
  [[nodiscard]] MemoryKind kind() const noexcept;
  [[nodiscard]] bool is_host_accessible() const noexcept;
  [[nodiscard]] bool is_device_accessible() const noexcept;
  /// The buffer's name, or an empty string.
  [[nodiscard]] std::string name() const;
  /// The buffer's stream: operations follow the work on it, and the memory is freed there.
  [[nodiscard]] Stream stream() const;

  /// A part of this range, which shares ownership of the memory.
  [[nodiscard]] MemoryView view(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] MemoryView view() const noexcept;

  /// `offset` counts from the start of this range, here and below.
  void copy_from_host(const void* host, std::size_t offset, std::size_t bytes,
                      const TransferOptions& options = {}) const;
  void copy_to_host(void* host, std::size_t offset, std::size_t bytes,
                    const TransferOptions& options = {}) const;
  /// From any device. Overlap behaves like `memmove`.
  void copy_from(const MemoryView& source, std::size_t source_offset, std::size_t offset,
                 std::size_t bytes, const TransferOptions& options = {}) const;
  void fill(std::byte value, std::size_t offset, std::size_t bytes,
            const TransferOptions& options = {}) const;

  /// These four cover the whole range. The other side has the same size in bytes, or they throw
  /// `std::invalid_argument`.
  template <HostElements Elements>
  void copy_from_host(const Elements& host, const TransferOptions& options = {}) const {
    const auto bytes = std::as_bytes(std::span(host));
    require_host_size("copy_from_host", bytes.size());
    copy_from_host(bytes.data(), 0, size_, options);
  }
  template <HostElements Elements>
  void copy_to_host(Elements&& host, const TransferOptions& options = {}) const {
    const auto bytes = std::as_writable_bytes(std::span(host));
    require_host_size("copy_to_host", bytes.size());
    copy_to_host(bytes.data(), 0, size_, options);
  }
  void copy_into(const MemoryView& destination, const TransferOptions& options = {}) const;
  void fill(std::byte value, const TransferOptions& options = {}) const {
    fill(value, 0, size_, options);
  }

  /// Leaves this empty. The memory is freed when its buffer and all its views have let go.
  void reset() noexcept { *this = MemoryRange(); }

 protected:
  MemoryRange() noexcept = default;
  MemoryRange(const MemoryRange&) noexcept = default;
  MemoryRange& operator=(const MemoryRange&) noexcept = default;
  MemoryRange(MemoryRange&& other) noexcept { *this = std::move(other); }
  MemoryRange& operator=(MemoryRange&& other) noexcept {
    data_ = std::exchange(other.data_, nullptr);
    size_ = std::exchange(other.size_, 0);
    storage_ = std::exchange(other.storage_, nullptr);
    return *this;
  }
  ~MemoryRange() = default;

 private:
  friend struct RangeAccess;

  void require_host_size(const char* operation, std::size_t bytes) const;

  std::shared_ptr<Storage> storage_;
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace detail

/// What is known of memory that memlane did not allocate.
struct BorrowOptions {
  std::string name = {};
  MemoryKind kind = MemoryKind::device;
  /// A stream of the memory's device, on which work on it is queued; else the default stream.
  Stream stream = {};
  /// Held until the last view is gone. Without one, the memory must outlive its views.
  std::shared_ptr<const void> owner = nullptr;
};

/// A range of bytes that keeps its buffer's memory alive. Copying a view copies no bytes.
class MEMLANE_API MemoryView : public detail::MemoryRange {
 public:
  /// Empty, as is a view that was moved from.
  MemoryView() noexcept = default;
  MemoryView(const DeviceMemory& buffer) noexcept;  // NOLINT(google-explicit-constructor)

  /// A view of someone else's memory.
  [[nodiscard]] static MemoryView borrow(void* pointer, std::size_t bytes, const Device& device,
                                         BorrowOptions options = {});
};

/// Such as "MemoryView('weights', 512 bytes at offset 1024 on cuda:0)".
[[nodiscard]] MEMLANE_API std::string to_string(const MemoryView& view);
MEMLANE_API std::ostream& operator<<(std::ostream& out, const MemoryView& view);

}  // namespace memlane
