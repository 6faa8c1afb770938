#include "transfer/strides.hpp"

#include <cstring>

namespace memlane::detail {
namespace {

const std::uint64_t* strides_of(End end, const StridedCopy& copy) noexcept {
  return end == End::to ? copy.to_strides : copy.from_strides;
}

}  // namespace

StridedCopy simplified(const StridedCopy& copy) noexcept {
  StridedCopy result = copy;
  result.rank = 0;
  for (std::uint32_t axis = 0; axis != copy.rank; ++axis) {
    const std::uint64_t extent = copy.extents[axis];
    if (extent == 1) continue;
    const std::uint32_t outer = result.rank - 1;
    if (result.rank != 0 && result.to_strides[outer] == extent * copy.to_strides[axis] &&
        result.from_strides[outer] == extent * copy.from_strides[axis]) {
      result.extents[outer] *= extent;
    } else {
      result.extents[result.rank++] = extent;
    }
    result.to_strides[result.rank - 1] = copy.to_strides[axis];
    result.from_strides[result.rank - 1] = copy.from_strides[axis];
  }
  const std::uint32_t inner = result.rank - 1;
  if (result.rank != 0 && result.to_strides[inner] == result.run_bytes &&
      result.from_strides[inner] == result.run_bytes) {
    result.run_bytes *= result.extents[--result.rank];
  }
  return result;
}

StridedCopy part_of(StridedCopy copy, std::size_t offset, std::size_t bytes) noexcept {
  copy.begin += offset;
  copy.bytes = bytes;
  return copy;
}

StridedCopy with_packed(End end, StridedCopy copy, const void* pointer) noexcept {
  (end == End::to ? copy.to : copy.from) = reinterpret_cast<std::uintptr_t>(pointer) - copy.begin;
  std::uint64_t* strides = end == End::to ? copy.to_strides : copy.from_strides;
  std::uint64_t stride = copy.run_bytes;
  for (std::uint32_t axis = copy.rank; axis-- != 0; stride *= copy.extents[axis]) {
    strides[axis] = stride;
  }
  return copy;
}

bool is_packed(End end, const StridedCopy& copy) noexcept {
  const std::uint64_t* strides = strides_of(end, copy);
  return std::equal(strides, strides + copy.rank, strides_of(end, with_packed(end, copy, nullptr)));
}

std::size_t span_of(End end, const StridedCopy& copy) noexcept {
  std::size_t span = copy.run_bytes;
  for (std::uint32_t axis = 0; axis != copy.rank; ++axis) {
    span += (copy.extents[axis] - 1) * strides_of(end, copy)[axis];
  }
  return span;
}

void copy_runs(const StridedCopy& copy) noexcept {
  for_each_run(copy, [](std::uintptr_t to_address, std::uintptr_t from_address, std::size_t bytes) {
    auto* to = reinterpret_cast<void*>(to_address);
    const auto* from = reinterpret_cast<const void*>(from_address);
    // A constant size is one move in place of a call, which is most of what a lone element costs.
    switch (bytes) {
      case 1: return std::memcpy(to, from, 1);
      case 2: return std::memcpy(to, from, 2);
      case 4: return std::memcpy(to, from, 4);
      case 8: return std::memcpy(to, from, 8);
      default: return std::memcpy(to, from, bytes);
    }
  });
}

}  // namespace memlane::detail
