#include "safetensors/selection.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "base/message.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

TensorPart slice_of(const TensorInfo& tensor, const std::vector<Slice>& slices) {
  TensorForm form = loaded_form(tensor);
  std::vector<Axis> axes(form.shape.size());
  std::size_t stride = element_size(form.type);
  for (std::size_t axis = axes.size(); axis-- != 0; stride *= form.shape[axis]) {
    axes[axis] = {form.shape[axis], stride};
  }
  std::size_t offset = tensor.offset;
  for (const Slice& slice : slices) {
    const auto shown = [&] { return show_form(to_string(form.type), form.shape); };
    if (slice.axis >= axes.size()) {
      throw std::out_of_range(shown() + " has no axis " + std::to_string(slice.axis));
    }
    Axis& axis = axes[slice.axis];
    const std::size_t end = slice.end.value_or(axis.extent);
    if (slice.begin > end || end > axis.extent) {
      throw std::out_of_range("the slice from " + std::to_string(slice.begin) + " to " +
                              std::to_string(end) + " is outside axis " +
                              std::to_string(slice.axis) + " of " + shown());
    }
    if (slice.step == 0) throw std::invalid_argument("the step of a slice is zero");
    offset += slice.begin * axis.stride_bytes;
    axis.extent = slice.begin == end ? 0 : (end - slice.begin - 1) / slice.step + 1;
    if (axis.extent > 1) axis.stride_bytes *= slice.step;
    form.shape[slice.axis] = axis.extent;
  }
  const bool is_empty = std::ranges::count(form.shape, 0) != 0;
  Runs runs = is_empty ? Runs() : Runs::of(offset, element_size(form.type), axes);
  return {std::move(form), std::move(runs)};
}

}  // namespace

Selection::Selection(const Catalog& catalog, const LoadOptions& options) {
  if (options.names) {
    for (const std::string& name : *options.names) tensors_.push_back(&catalog.at(name));
    std::ranges::sort(tensors_);
    tensors_.erase(std::unique(tensors_.begin(), tensors_.end()), tensors_.end());
  } else {
    tensors_.reserve(catalog.tensors.size());
    for (const TensorInfo& tensor : catalog.tensors) tensors_.push_back(&tensor);
  }
  for (const TensorInfo* tensor : tensors_) size_bytes_ += tensor->size_bytes;

  for (const auto& [name, slices] : options.slices) {
    const TensorInfo& tensor = catalog.at(name);
    try {
      if (!std::ranges::binary_search(tensors_, &tensor)) {
        throw std::invalid_argument("it has slices, but is not among the names to load");
      }
      const TensorPart& part = slices_[&tensor] = slice_of(tensor, slices);
      size_bytes_ -= tensor.size_bytes - part.runs.size_bytes();
    } catch (...) {
      detail::rethrow_within(show_path(catalog.files[tensor.file]) + ": " + show_tensor(name));
    }
  }
}

TensorPart Selection::part_of(const TensorInfo& tensor) const {
  const auto slice = slices_.find(&tensor);
  if (slice != slices_.end()) return slice->second;
  return {loaded_form(tensor), {tensor.offset, tensor.size_bytes}};
}

}  // namespace memlane::safetensors
