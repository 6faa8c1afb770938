// A tensor whose element type and rank are known at run time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <memlane/detail/shape.hpp>
#include <memlane/device_memory.hpp>
#include <memlane/element_type.hpp>
#include <memlane/export.hpp>
#include <memlane/strided_view.hpp>
#include <memlane/tensor_view.hpp>

namespace memlane {

/// Like `Tensor`, to and from which it converts by moving. Asking for the wrong element type or
/// rank throws `std::invalid_argument`.
class MEMLANE_API AnyTensor {
 public:
  /// No axes and no elements, as is a tensor that was moved from.
  AnyTensor() noexcept = default;

  AnyTensor(detail::AnyExtents shape, ElementType type, const Device& device,
            BufferOptions options = {});
  template <detail::Name Text>
  AnyTensor(detail::AnyExtents shape, ElementType type, const Device& device, const Text& name)
      : AnyTensor(std::move(shape), type, device, detail::named(name)) {}

  /// Takes over a buffer of exactly the right size. If this throws, the buffer is unchanged.
  AnyTensor(DeviceMemory&& memory, detail::AnyExtents shape, ElementType type);

  template <detail::KnownElement T, std::size_t Rank>
  AnyTensor(Tensor<T, Rank>&& tensor)  // NOLINT(google-explicit-constructor)
      : type_(detail::kElementType<T>),
        shape_(tensor.shape().begin(), tensor.shape().end()),
        memory_(tensor.release()) {}

  AnyTensor(AnyTensor&& other) noexcept { *this = std::move(other); }
  AnyTensor& operator=(AnyTensor&& other) noexcept {
    type_ = other.type_;
    shape_ = std::exchange(other.shape_, {});
    memory_ = other.memory_.take();
    return *this;
  }
  ~AnyTensor() = default;

  [[nodiscard]] ElementType element_type() const noexcept { return type_; }
  [[nodiscard]] std::size_t rank() const noexcept { return shape_.size(); }
  [[nodiscard]] const std::vector<std::size_t>& shape() const noexcept { return shape_; }
  [[nodiscard]] std::size_t extent(std::size_t axis) const {
    return detail::checked_extent(shape_, axis);
  }
  /// The number of elements.
  [[nodiscard]] std::size_t size() const { return size_bytes() / element_size(type_); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return memory_.size_bytes(); }
  [[nodiscard]] void* data() const noexcept { return memory_.data(); }
  template <detail::KnownElement T>
  [[nodiscard]] T* data() const {
    require_form("AnyTensor::data", detail::kElementType<T>, rank());
    return memory_.data<T>();
  }

  [[nodiscard]] Device device() const noexcept { return memory_.device(); }
  [[nodiscard]] std::string name() const { return memory_.name(); }
  void set_name(std::string_view name) { memory_.set_name(name); }
  [[nodiscard]] Stream stream() const { return memory_.stream(); }
  void set_stream(const Stream& stream) { memory_.set_stream(stream); }

  /// The storage, for copies and fills.
  [[nodiscard]] const DeviceMemory& memory() const noexcept { return memory_; }
  operator MemoryView() const noexcept { return memory_; }  // NOLINT(google-explicit-constructor)

  /// An element, checked as by `Tensor::operator()`.
  template <detail::KnownElement T, detail::Integer... Index>
  [[nodiscard]] T& at(Index... indices) const {
    require_form("AnyTensor::at", detail::kElementType<T>, sizeof...(Index));
    const std::array<std::size_t, sizeof...(Index)> place{detail::to_index(indices)...};
    return memory_.data<T>()[detail::host_position(memory_, shape_, place)];
  }

  template <detail::KnownElement T, std::size_t Rank>
  [[nodiscard]] TensorView<T, Rank> view() const {
    return {memory_.data<T>(), shape_as<T, Rank>("AnyTensor::view")};
  }

  /// As for `Tensor`.
  [[nodiscard]] StridedView strided() const;
  [[nodiscard]] StridedView slice(std::size_t axis, std::size_t begin, std::size_t end,
                                  std::size_t step = 1) const;

  /// As for `DeviceMemory`.
  [[nodiscard]] AnyTensor copy() const;
  [[nodiscard]] AnyTensor copy_to(const Device& device, std::string_view name = {}) const;
  [[nodiscard]] AnyTensor move_to(const Device& device) &&;

  // For the library itself; not public API.
  template <typename T, std::size_t Rank>
  [[nodiscard]] std::array<std::size_t, Rank> shape_as(const char* operation) const {
    require_form(operation, detail::kElementType<T>, Rank);
    std::array<std::size_t, Rank> shape{};
    std::copy_n(shape_.begin(), Rank, shape.begin());
    return shape;
  }
  [[nodiscard]] DeviceMemory release() noexcept {
    shape_.clear();
    return memory_.take();
  }

 private:
  void require_form(const char* operation, ElementType type, std::size_t rank) const;
  [[nodiscard]] AnyTensor with_memory(DeviceMemory memory) const;

  ElementType type_ = ElementType::uint8;
  std::vector<std::size_t> shape_;
  DeviceMemory memory_;
};

/// Such as "AnyTensor('x', float32[2, 3], 24 bytes on cpu)".
[[nodiscard]] MEMLANE_API std::string to_string(const AnyTensor& tensor);
MEMLANE_API std::ostream& operator<<(std::ostream& out, const AnyTensor& tensor);

}  // namespace memlane
