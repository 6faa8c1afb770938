// Batches of file ranges between descriptors and bare pointers, for the frameworks' hooks.
#include <dlfcn.h>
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

/// The system's zlib is loaded by name, so that building the package needs none of its headers.
struct Zlib {
  using Crc = unsigned long;  // NOLINT(google-runtime-int): zlib's own type.

  [[nodiscard]] static const Zlib& get() {
    static const Zlib zlib;
    return zlib;
  }
  [[nodiscard]] bool is_loaded() const noexcept { return crc32 != nullptr && combine != nullptr; }

  template <typename Function>
  [[nodiscard]] Function* find(const char* name) const noexcept {
    return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }

  using Sum = Crc(Crc start, const void* bytes, std::size_t size);
  using Combine = Crc(Crc first, Crc second, std::int64_t second_size);
  void* library = dlopen("libz.so.1", RTLD_NOW);
  Sum* crc32 = find<Sum>("crc32_z");
  Combine* combine = find<Combine>("crc32_combine64");
};

std::optional<std::vector<std::uint32_t>> write_file_ranges(const GivenRanges& given,
                                                            std::optional<std::uintptr_t> stream,
                                                            std::optional<int> gpu,
                                                            bool checksums) {
  const auto ranges = to_file_ranges(given);
  if (checksums && !Zlib::get().is_loaded()) throw std::runtime_error("libz.so.1 is missing");
  // A CRC is linear: that of a range is the XOR of its parts', each shifted past what follows it.
  std::vector<std::atomic<std::uint32_t>> sums(ranges.size());
  const WriteObserver add_part = [&](std::size_t range, std::size_t offset,
                                     std::span<const std::byte> bytes) {
    const Zlib::Crc part = Zlib::get().crc32(0, bytes.data(), bytes.size());
    const auto following = static_cast<std::int64_t>(ranges[range].bytes - offset - bytes.size());
    sums[range] ^= static_cast<std::uint32_t>(Zlib::get().combine(part, 0, following));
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
  module.def("_has_crc32", [] { return Zlib::get().is_loaded(); });
}

}  // namespace memlane::python
