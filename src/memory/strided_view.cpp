#include <memlane/strided_view.hpp>

#include <algorithm>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <utility>
#include <vector>

#include "memory/describe.hpp"
#include "memory/range_access.hpp"

namespace memlane {
namespace {

std::string describe_form(std::size_t element_bytes, std::span<const Axis> axes) {
  std::vector<std::size_t> extents;
  std::vector<std::size_t> strides;
  for (const Axis& axis : axes) {
    extents.push_back(axis.extent);
    strides.push_back(axis.stride_bytes);
  }
  return detail::describe_shape(extents) + " of " + detail::count_bytes(element_bytes) +
         ", strides " + detail::describe_shape(strides);
}

bool has_no_elements(std::span<const Axis> axes) noexcept {
  return std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.extent == 0; });
}

/// From the first byte to the last; nothing if that, or the sum of the elements' bytes, wraps.
std::optional<std::size_t> span_of(std::size_t element_bytes, std::span<const Axis> axes) noexcept {
  if (has_no_elements(axes)) return 0;
  std::size_t span = element_bytes;
  std::size_t total = element_bytes;
  for (const Axis& axis : axes) {
    std::size_t reach = 0;
    if (__builtin_mul_overflow(axis.extent - 1, axis.stride_bytes, &reach) ||
        __builtin_add_overflow(span, reach, &span) ||
        __builtin_mul_overflow(total, axis.extent, &total)) {
      return std::nullopt;
    }
  }
  return span;
}

void require_axis(const char* operation, const StridedView& view, std::size_t axis) {
  if (axis < view.axes().size()) return;
  throw std::out_of_range(std::string(operation) + ": " + to_string(view) + " has no axis " +
                          std::to_string(axis));
}

}  // namespace

StridedView::StridedView(const MemoryView& memory, std::size_t element_bytes,
                         std::span<const Axis> axes)
    : element_bytes_(element_bytes), rank_(axes.size()) {
  if (element_bytes == 0) throw std::invalid_argument("StridedView: an element has no bytes");
  if (axes.size() > kMaxRank) {
    throw std::invalid_argument("StridedView: " + std::to_string(axes.size()) +
                                " axes are more than " + std::to_string(kMaxRank));
  }
  const std::optional<std::size_t> span = span_of(element_bytes, axes);
  if (!span || *span > memory.size_bytes()) {
    throw std::out_of_range("StridedView: " + describe_form(element_bytes, axes) + " span " +
                            (span ? detail::count_bytes(*span) : "more bytes than there are") +
                            ", which exceed " + detail::describe(memory));
  }
  std::copy(axes.begin(), axes.end(), axes_.begin());
  memory_ = memory.view(0, *span);
}

StridedView StridedView::pitched(const MemoryView& memory, std::size_t row_bytes, Axis rows) {
  return {memory, 1, {rows, {row_bytes, 1}}};
}

StridedView StridedView::pitched(const MemoryView& memory, std::size_t row_bytes, Axis rows,
                                 Axis planes) {
  return {memory, 1, {planes, rows, {row_bytes, 1}}};
}

StridedView StridedView::packed(const MemoryView& memory, std::size_t element_bytes,
                                std::span<const std::size_t> shape) {
  std::vector<Axis> axes(shape.size());
  std::size_t stride = element_bytes;  // If it wraps, so does the total, which is checked.
  for (std::size_t axis = shape.size(); axis-- != 0; stride *= shape[axis]) {
    axes[axis] = {shape[axis], stride};
  }
  // A tensor that was moved from has no axes, and yet no element.
  if (shape.empty() && detail::RangeAccess::storage(memory) == nullptr) return {};
  return {memory, element_bytes, axes};
}

std::size_t StridedView::size_bytes() const noexcept {
  if (memory_.empty()) return 0;
  std::size_t total = element_bytes_;
  for (const Axis& axis : axes()) total *= axis.extent;
  return total;
}

StridedView StridedView::slice(std::size_t axis, std::size_t begin, std::size_t end,
                               std::size_t step) const {
  require_axis("slice", *this, axis);
  if (step == 0) throw std::invalid_argument("slice: the step is zero");
  if (begin > end || end > axes_[axis].extent) {
    throw std::out_of_range("slice: indices " + std::to_string(begin) + " to " +
                            std::to_string(end) + " exceed axis " + std::to_string(axis) + " of " +
                            to_string(*this));
  }
  std::array<Axis, kMaxRank> axes = axes_;
  axes[axis].extent = begin == end ? 0 : (end - begin - 1) / step + 1;
  if (axes[axis].extent > 1) axes[axis].stride_bytes *= step;
  const std::size_t offset = begin == end || memory_.empty() ? 0 : begin * axes_[axis].stride_bytes;
  return {memory_.view(offset, memory_.size_bytes() - offset), element_bytes_,
          std::span(axes.data(), rank_)};
}

StridedView StridedView::select(std::size_t axis, std::size_t index) const {
  require_axis("select", *this, axis);
  if (index >= axes_[axis].extent) {
    throw std::out_of_range("select: index " + std::to_string(index) + " exceeds axis " +
                            std::to_string(axis) + " of " + to_string(*this));
  }
  StridedView result = slice(axis, index, index + 1);
  std::copy(axes_.begin() + axis + 1, axes_.end(), result.axes_.begin() + axis);
  --result.rank_;
  return result;
}

void StridedView::require_host_size(const char* operation, std::size_t bytes) const {
  if (bytes == size_bytes()) return;
  throw std::invalid_argument(std::string(operation) + ": the host's " +
                              detail::count_bytes(bytes) + " and the elements of " +
                              to_string(*this) + " differ in size");
}

std::string to_string(const StridedView& view) {
  return "StridedView(" + describe_form(view.element_bytes(), view.axes()) + ", in " +
         detail::describe(view.memory()) + ")";
}

std::ostream& operator<<(std::ostream& out, const StridedView& view) {
  return out << to_string(view);
}

}  // namespace memlane
