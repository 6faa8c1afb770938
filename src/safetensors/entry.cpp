#include <memlane/safetensors.hpp>

#include <stdexcept>
#include <utility>

#include "safetensors/dtypes.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

/// A tensor that was moved from has no axes, but unlike a scalar it has no element either.
std::vector<Axis> packed_axes(const AnyTensor& tensor) {
  if (tensor.rank() == 0 && tensor.size_bytes() == 0) return {{0, 0}};
  std::vector<Axis> axes(tensor.rank());
  std::size_t stride = element_size(tensor.element_type());
  for (std::size_t axis = axes.size(); axis-- != 0; stride *= tensor.shape()[axis]) {
    axes[axis] = {tensor.shape()[axis], stride};
  }
  return axes;
}

}  // namespace

Entry::Entry(std::string entry_name, const AnyTensor& tensor)
    : Entry(std::move(entry_name), tensor, tensor.element_type(), packed_axes(tensor)) {}

Entry::Entry(std::string entry_name, const StridedView& elements, ElementType type)
    : Entry(std::move(entry_name), elements.memory(), type,
            {elements.axes().begin(), elements.axes().end()}) {
  element_bytes = elements.element_bytes();  // If they differ, the save says so.
}

Entry::Entry(std::string entry_name, MemoryView span, ElementType type,
             std::vector<Axis> entry_axes)
    : name(std::move(entry_name)),
      memory(std::move(span)),
      element_bytes(element_size(type)),
      axes(std::move(entry_axes)) {
  const DType* known = find_dtype(type);
  if (known == nullptr) {
    throw std::invalid_argument(show_tensor(name) + " holds " + to_string(type) +
                                ", which safetensors has no dtype for");
  }
  dtype = known->name;
  shape.reserve(axes.size());
  for (const Axis& axis : axes) shape.push_back(axis.extent);
  if (type != ElementType::float4_e2m1fn_x2) return;
  if (shape.empty()) shape.push_back(1);
  shape.back() *= 2;
}

Entry::Entry(std::string entry_name, MemoryView bytes, std::string entry_dtype,
             std::vector<std::size_t> entry_shape)
    : name(std::move(entry_name)),
      dtype(std::move(entry_dtype)),
      shape(std::move(entry_shape)),
      memory(std::move(bytes)),
      axes{{memory.size_bytes(), 1}} {}

std::vector<Entry> entries_of(const Tensors& tensors) {
  std::vector<Entry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) entries.emplace_back(name, tensor);
  return entries;
}

}  // namespace memlane::safetensors
