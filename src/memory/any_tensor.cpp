#include <memlane/any_tensor.hpp>

#include <ostream>
#include <stdexcept>

#include "memory/describe.hpp"

namespace memlane {
namespace {

/// Every element type's size is a power of two, and is alignment enough.
detail::ElementLayout layout_of(ElementType type) {
  const std::size_t size = element_size(type);
  return {size, size};
}

std::string describe_form(const AnyTensor& tensor) {
  return to_string(tensor.element_type()) + detail::describe_shape(tensor.shape());
}

}  // namespace

AnyTensor::AnyTensor(detail::AnyExtents shape, ElementType type, const Device& device,
                     BufferOptions options)
    : type_(type),
      shape_(std::move(shape.values)),
      memory_(detail::allocate_elements(shape_, layout_of(type), device, std::move(options))) {}

AnyTensor::AnyTensor(DeviceMemory&& memory, detail::AnyExtents shape, ElementType type)
    : type_(type),
      shape_(std::move(shape.values)),
      memory_(detail::adopt_elements(shape_, layout_of(type), memory)) {}

StridedView AnyTensor::strided() const {
  return StridedView::packed(memory_, element_size(type_), shape_);
}

StridedView AnyTensor::slice(std::size_t axis, std::size_t begin, std::size_t end,
                             std::size_t step) const {
  return strided().slice(axis, begin, end, step);
}

AnyTensor AnyTensor::copy() const { return with_memory(memory_.copy()); }

AnyTensor AnyTensor::copy_to(const Device& device, std::string_view name) const {
  return with_memory(memory_.copy_to(device, name));
}

AnyTensor AnyTensor::move_to(const Device& device) && {
  memory_ = std::move(memory_).move_to(device);
  return std::move(*this);
}

void AnyTensor::require_form(const char* operation, ElementType type, std::size_t rank) const {
  if (type == type_ && rank == shape_.size()) return;
  throw std::invalid_argument(std::string(operation) + ": " + detail::describe(memory_) +
                              " holds " + describe_form(*this) + ", not " + to_string(type) +
                              " of rank " + std::to_string(rank));
}

AnyTensor AnyTensor::with_memory(DeviceMemory memory) const {
  AnyTensor result;
  result.type_ = type_;
  result.shape_ = shape_;
  result.memory_ = std::move(memory);
  return result;
}

std::string to_string(const AnyTensor& tensor) {
  return detail::print("AnyTensor", tensor.memory(), describe_form(tensor));
}

std::ostream& operator<<(std::ostream& out, const AnyTensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace memlane
