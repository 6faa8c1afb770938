// Batches of file ranges between descriptors and bare pointers, for the frameworks' hooks.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <tuple>
#include <vector>

#include <memlane/file_batch.hpp>

#include "bind.hpp"
#include "crc32.hpp"
#include "errors.hpp"
#include "interpreter.hpp"
#include "waiting.hpp"

namespace memlane::python {
namespace {

/// A descriptor, an offset in its file, a pointer and a size.
using GivenRanges = std::vector<std::tuple<int, std::uint64_t, std::uintptr_t, std::size_t>>;

std::vector<raw::FileRange> to_file_ranges(const GivenRanges& given) {
  std::map<int, FileRef> files;
  std::vector<raw::FileRange> ranges;
  ranges.reserve(given.size());
  for (const auto& [descriptor, offset, pointer, bytes] : given) {
    const FileRef& file = files.try_emplace(descriptor, descriptor).first->second;
    ranges.push_back({file, offset, reinterpret_cast<void*>(pointer), bytes});
  }
  return ranges;
}

/// With no GPU, the library finds that of the handle, or for a default stream that of the memory.
Stream stream_of_handle(std::optional<std::uintptr_t> handle, std::optional<int> gpu) {
  if (!handle) return {};
  auto* const native = reinterpret_cast<NativeStream>(*handle);
  return gpu ? Stream::borrow(Device::cuda(*gpu), native) : Stream(native);
}

/// Only the main thread answers signals, so any other does the work itself.
template <typename Start>
void run_until_interrupted(const char* name, const Stream& stream, Start start) {
  const std::stop_source stop;
  const TransferOptions options{stream, stop.get_token(), is_main_thread()};
  const Task task = in_name_of(name, [&] {
    const Unlocked scope;
    return start(options);
  });
  try {
    wait_for_end(task);
  } catch (...) {
    stop.request_stop();
    const Unlocked scope;
    try {
      task.wait();
    } catch (const std::exception&) {
      // The interruption is what the caller is told of.
    }
    throw;
  }
  in_name_of(name, [&] {
    const Unlocked scope;
    task.wait();
  });
}

void read_file_ranges(const GivenRanges& given, std::optional<std::uintptr_t> stream,
                      std::optional<int> gpu) {
  const auto ranges = to_file_ranges(given);
  run_until_interrupted(
      "read_ranges", stream_of_handle(stream, gpu),
      [&](const TransferOptions& options) { return raw::read_ranges_async(ranges, options); });
}

std::optional<std::vector<std::uint32_t>> write_file_ranges(const GivenRanges& given,
                                                            std::optional<std::uintptr_t> stream,
                                                            std::optional<int> gpu,
                                                            bool checksums) {
  const auto ranges = to_file_ranges(given);
  if (checksums && !has_crc32()) throw std::runtime_error("libz.so.1 is missing");
  std::vector<std::atomic<std::uint32_t>> sums(ranges.size());
  const WriteObserver add_part = [&](std::size_t range, std::size_t offset,
                                     std::span<const std::byte> bytes) {
    sums[range] ^= crc32_of_part(bytes, ranges[range].bytes - offset - bytes.size());
  };
  run_until_interrupted(
      "write_ranges", stream_of_handle(stream, gpu), [&](const TransferOptions& options) {
        return raw::write_ranges_async(ranges, options, checksums ? add_part : WriteObserver());
      });
  if (!checksums) return std::nullopt;
  return std::vector<std::uint32_t>(sums.begin(), sums.end());
}

}  // namespace

void bind_file_ranges(nb::module_& module) {
  module.def("_read_ranges", &read_file_ranges, nb::arg("ranges"),
             nb::arg("stream").none() = nb::none(), nb::arg("gpu").none() = nb::none());
  module.def("_write_ranges", &write_file_ranges, nb::arg("ranges"),
             nb::arg("stream").none() = nb::none(), nb::arg("gpu").none() = nb::none(),
             nb::kw_only(), nb::arg("crc32") = false);
  module.def("_has_crc32", &has_crc32);
}

}  // namespace memlane::python
