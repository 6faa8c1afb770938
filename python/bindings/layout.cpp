#include "layout.hpp"

#include <algorithm>
#include <stdexcept>

#include "arguments.hpp"

namespace memlane::python {
namespace {

/// The limit of the buffer protocol, and of NumPy.
constexpr std::size_t kMostAxes = 64;

/// `base + count * step`.
std::size_t advance(std::size_t base, std::size_t count, std::size_t step) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(count, step, &result) ||
      __builtin_add_overflow(result, base, &result)) {
    throw std::invalid_argument("the shape and strides cover more bytes than there are");
  }
  return result;
}

nb::tuple items_of(nb::handle value, const char* what) {
  if (PySequence_Check(value.ptr()) == 0) fail_type(what, "a sequence of integers", value);
  return nb::tuple(value);
}

}  // namespace

Layout Layout::packed(std::size_t element_bytes, Sizes shape) {
  if (shape.size() > kMostAxes) {
    throw std::invalid_argument("the shape has " + std::to_string(shape.size()) +
                                " axes, and the most is " + std::to_string(kMostAxes));
  }
  Sizes strides(shape.size());
  std::size_t stride = element_bytes;
  for (std::size_t axis = shape.size(); axis-- != 0;) {
    strides[axis] = stride;
    stride = advance(0, std::max<std::size_t>(shape[axis], 1), stride);
  }
  return {element_bytes, std::move(shape), std::move(strides)};
}

Layout Layout::strided(std::size_t element_bytes, Sizes shape,
                       const std::vector<std::int64_t>& strides) {
  if (strides.size() != shape.size()) {
    throw std::invalid_argument("there are " + std::to_string(strides.size()) + " strides for " +
                                std::to_string(shape.size()) + " axes");
  }
  Layout layout = packed(element_bytes, std::move(shape));
  if (layout.size_bytes() == 0) return layout;
  std::size_t span = element_bytes;
  for (std::size_t axis = 0; axis != strides.size(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    if (strides[axis] < 0) {
      throw std::invalid_argument("axis " + std::to_string(axis) +
                                  " has a negative stride; make a contiguous copy first");
    }
    layout.strides[axis] = strides[axis];
    span = advance(span, layout.shape[axis] - 1, layout.strides[axis]);
  }
  return layout;
}

std::size_t Layout::size_bytes() const noexcept {
  std::size_t total = element_bytes;
  for (const std::size_t extent : shape) total *= extent;
  return total;
}

std::size_t Layout::span() const noexcept {
  if (size_bytes() == 0) return 0;
  std::size_t total = element_bytes;
  for (std::size_t axis = 0; axis != shape.size(); ++axis) {
    total += (shape[axis] - 1) * strides[axis];
  }
  return total;
}

bool Layout::is_packed() const noexcept {
  if (size_bytes() == 0) return true;
  std::size_t stride = element_bytes;
  for (std::size_t axis = shape.size(); axis-- != 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
  }
  return true;
}

Sizes to_shape(nb::handle value) {
  if (PySequence_Check(value.ptr()) == 0) return {to_size(value, "shape")};
  Sizes shape;
  for (const nb::handle extent : items_of(value, "shape")) {
    shape.push_back(to_size(extent, "an extent"));
  }
  return shape;
}

Layout to_layout(std::size_t element_bytes, nb::handle shape, nb::handle strides) {
  if (strides.is_none()) return Layout::packed(element_bytes, to_shape(shape));
  std::vector<std::int64_t> steps;
  for (const nb::handle stride : items_of(strides, "strides")) {
    steps.push_back(PyNumber_AsSsize_t(stride.ptr(), PyExc_OverflowError));
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }
  return Layout::strided(element_bytes, to_shape(shape), steps);
}

nb::tuple to_tuple(const Sizes& sizes) {
  nb::list items;
  for (const std::size_t size : sizes) items.append(size);
  return nb::tuple(items);
}

}  // namespace memlane::python
