#include <memlane/any_tensor.hpp>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/message.hpp"
#include "memory/describe.hpp"
#include "memory/range_access.hpp"

namespace memlane::detail {
namespace {

std::string describe_elements(ShapeSpan shape, ElementLayout element) {
  return describe_shape(shape) + " elements of " + count_bytes(element.size);
}

std::size_t bytes_of(ShapeSpan shape, ElementLayout element, std::string_view name,
                     const Device& device) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  std::size_t bytes = element.size;
  for (const std::size_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      throw std::invalid_argument("Tensor: the size of " + describe_elements(shape, element) +
                                  " overflows, for " + (name.empty() ? "a tensor" : quote(name)) +
                                  " on " + to_string(device));
    }
  }
  return bytes;
}

}  // namespace

void throw_negative_extent(std::int64_t extent) {
  throw std::invalid_argument("Tensor: extent " + std::to_string(extent) + " is negative");
}

void throw_negative_index(std::int64_t index) {
  throw std::out_of_range("Tensor: index " + std::to_string(index) + " is negative");
}

DeviceMemory allocate_elements(ShapeSpan shape, ElementLayout element, const Device& device,
                               BufferOptions options) {
  const std::size_t bytes = bytes_of(shape, element, options.name, device);
  // A bad alignment is left as it is, for the buffer to refuse.
  if (std::has_single_bit(options.alignment)) {
    options.alignment = std::max(options.alignment, element.alignment);
  }
  return {bytes, device, std::move(options)};
}

DeviceMemory adopt_elements(ShapeSpan shape, ElementLayout element, DeviceMemory& memory) {
  const std::size_t bytes = bytes_of(shape, element, memory.name(), memory.device());
  if (bytes != memory.size_bytes()) {
    throw std::invalid_argument("Tensor: " + describe_elements(shape, element) + " take " +
                                count_bytes(bytes) + ", which is not the size of " +
                                describe(memory));
  }
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % element.alignment != 0) {
    throw std::invalid_argument("Tensor: the elements need an alignment of " +
                                std::to_string(element.alignment) + ", but " + describe(memory) +
                                " is at " + describe_pointer(memory.data()));
  }
  if (Storage* storage = RangeAccess::storage(memory)) storage->raise_alignment(element.alignment);
  return memory.take();
}

std::size_t host_position(const DeviceMemory& memory, ShapeSpan shape, ShapeSpan indices) {
  if (!memory.is_host_accessible()) {
    throw std::invalid_argument("Tensor: the host cannot index " + describe(memory) +
                                "; copy it to the cpu, or use pinned or managed memory");
  }
  bool inside = !memory.empty();
  std::size_t position = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    inside = inside && indices[axis] < shape[axis];
    position = position * shape[axis] + indices[axis];
  }
  if (inside) return position;
  throw std::out_of_range("Tensor: index " + describe_shape(indices) + " is outside the shape " +
                          describe_shape(shape) + " of " + describe(memory));
}

std::size_t checked_extent(ShapeSpan shape, std::size_t axis) {
  if (axis < shape.size()) return shape[axis];
  throw std::out_of_range("extent: the shape " + describe_shape(shape) + " has no axis " +
                          std::to_string(axis));
}

std::string tensor_to_string(const DeviceMemory& memory, ShapeSpan shape) {
  return print("Tensor", memory, describe_shape(shape));
}

}  // namespace memlane::detail
