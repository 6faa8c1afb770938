// Batches of copies between bare pointers, and of allocations, for the frameworks' hooks.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include <memlane/raw.hpp>

#include <memlane/detail/bulk_allocations.hpp>

#include "bind.hpp"
#include "interpreter.hpp"

namespace memlane::python {
namespace {

/// A destination, a source and a size.
using GivenCopies = std::vector<std::tuple<std::uintptr_t, std::uintptr_t, std::size_t>>;

/// A batch takes its small copies through the ring in one pass, and each large one in its own.
constexpr std::size_t kPiece = std::size_t{256} << 10;

void copy_ranges(const GivenCopies& given, std::optional<std::uintptr_t> handle,
                 std::optional<int> gpu) {
  std::vector<raw::Copy> copies;
  for (const auto& [to, from, bytes] : given) {
    for (std::size_t at = 0; at < bytes; at += kPiece) {
      copies.push_back({reinterpret_cast<void*>(to + at), reinterpret_cast<const void*>(from + at),
                        std::min(kPiece, bytes - at)});
    }
  }
  const Unlocked scope;
  if (!gpu) return raw::memcpy_batch(copies);
  const Stream stream =
      Stream::borrow(Device::cuda(*gpu), reinterpret_cast<NativeStream>(handle.value_or(0)));
  raw::memcpy_batch_async(copies, stream);
  stream.synchronize();
}

}  // namespace

void bind_raw_copies(nb::module_& module) {
  module.def("_copy_ranges", &copy_ranges, nb::arg("copies"), nb::arg("stream").none() = nb::none(),
             nb::arg("gpu").none() = nb::none());
  module.def("_set_bulk_allocations", &detail::BulkAllocations::set, nb::arg("is_on"));
}

}  // namespace memlane::python
