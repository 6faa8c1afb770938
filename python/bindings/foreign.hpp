// Reads other libraries' arrays, without a copy.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backing.hpp"

namespace memlane::python {

/// What a protocol says of an array.
struct ForeignArray {
  void* data = nullptr;
  Layout layout = {};
  /// Empty for a type that memlane can copy only as bytes. `type_name` is then for the error.
  std::optional<ElementType> type = std::nullopt;
  std::string type_name = {};
  Device device = Device::cpu();
  MemoryKind kind = MemoryKind::host;
  Backing::Foreign traits = {};
  /// For a GPU's memory, the stream that now follows the producer's work.
  Stream stream = {};
  std::shared_ptr<void> owner = nullptr;
};

/// How an array will be used.
struct Purpose {
  /// A `Stream` or another library's stream, to order after the producer's work; or None.
  nb::handle stream;
  /// True for an operand of one copy. `stream` is then that copy's, and may be of any device.
  bool is_operand = false;

  /// The stream for an array that turns out to be on `device`.
  [[nodiscard]] Stream stream_on(const Device& device) const;
};

/// A memoryview fills in what an exporter leaves out, and holds the export for as long as it lives.
[[nodiscard]] nb::object to_memoryview(nb::handle object);
/// `memory` is from `to_memoryview`.
[[nodiscard]] ForeignArray read_buffer(nb::handle memory);
/// `object` has `__dlpack__`, or is a capsule.
[[nodiscard]] ForeignArray read_dlpack(nb::handle object, const Purpose& purpose);
[[nodiscard]] ForeignArray read_cuda_array(nb::handle object, const Purpose& purpose);

/// Raises TypeError for elements that have no `ElementType`.
[[nodiscard]] Array adopt(ForeignArray array, const Purpose& purpose);

/// One of memlane's objects, or anything that speaks one of the three protocols.
[[nodiscard]] Array to_array(nb::handle object, const char* what, const Purpose& purpose);
/// The same, with elements of any type, but with no gaps.
[[nodiscard]] Range to_range(nb::handle object, const char* what, const Purpose& purpose);
/// Either may be None: the part then starts at the start, or runs to the end.
[[nodiscard]] Range to_part(const char* operation, const Range& range, nb::handle offset,
                            nb::handle size_bytes);

}  // namespace memlane::python
