#include <memlane/file_batch.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/message.hpp"
#include "device/access.hpp"
#include "memory/dispatch.hpp"
#include "memory/side_uses.hpp"
#include "transfer/file_batch.hpp"

namespace memlane {
namespace detail {
namespace {

/// Adds each of a batch's files to it once.
class FileIndex {
 public:
  explicit FileIndex(FileBatch& batch) : batch_(batch) {}

  std::size_t of(const FileRef& file) {
    const auto descriptor = file.is_open() ? std::optional(file.descriptor()) : std::nullopt;
    const auto [entry, is_new] = indices_.try_emplace({descriptor, file.path().native()});
    if (is_new) entry->second = batch_.add_file(file.path(), descriptor);
    return entry->second;
  }

 private:
  FileBatch& batch_;
  std::map<std::pair<std::optional<int>, std::string_view>, std::size_t> indices_;
};

std::size_t size_of_range(const FileRange& range) { return range.memory.size_bytes(); }
std::size_t size_of_range(const raw::FileRange& range) { return range.bytes; }

/// `locate` is given each range that is not empty.
template <typename Range, typename Locate>
FileBatch plan_file_batch(File::Mode mode, std::span<const Range> ranges, WriteObserver observer,
                          Locate locate) {
  FileBatch batch(mode, std::move(observer));
  FileIndex files(batch);
  for (const Range& range : ranges) {
    try {
      const std::size_t bytes = size_of_range(range);
      const Endpoint memory = bytes != 0 ? locate(range) : Endpoint();
      batch.add(files.of(range.file), range.file_offset, memory, bytes, range.name);
    } catch (...) {
      rethrow_within(range.name.empty() ? "range " + std::to_string(&range - ranges.data())
                                        : quote(range.name));
    }
  }
  return batch;
}

std::string count_ranges(std::size_t count) {
  return std::to_string(count) + (count == 1 ? " range" : " ranges");
}

Task move_ranges(Call call, File::Mode mode, std::span<const FileRange> ranges,
                 const TransferOptions& options, WriteObserver observer = {}) {
  if (ranges.empty()) return {};
  std::vector<Use> uses;
  SideUses views(uses, mode == File::Mode::read);
  for (const FileRange& range : ranges) {
    if (!range.memory.empty()) views.add(range.memory);
  }
  return dispatch(
      call.blocks, {call.name, uses, options, mode == File::Mode::write},
      [&] {
        return plan_file_batch(mode, ranges, std::move(observer),
                               [](const FileRange& range) { return place_of(range.memory); });
      },
      [&] { return count_ranges(ranges.size()); });
}

/// Gives the default stream of the first GPU, or else of the CPU, and waits for the other devices'.
Stream follow_default_streams(const std::vector<Gpu*>& owners) {
  std::vector<Stream> streams;
  for (Gpu* gpu : owners) {
    if (gpu != nullptr) streams.push_back(Access::device(*gpu).default_stream());
  }
  if (streams.size() != owners.size() || streams.empty()) {
    streams.push_back(Device::cpu().default_stream());
  }
  for (const Stream& other : std::span(streams).subspan(1)) {
    require_waitable(other);
    finish_stream(other);
  }
  return streams.front();
}

Task move_ranges(Call call, File::Mode mode, std::span<const raw::FileRange> ranges,
                 TransferOptions options, WriteObserver observer = {}) {
  if (ranges.empty()) return {};
  Locator locator;
  std::vector<Gpu*> owners;
  const auto locate = [&](const raw::FileRange& range) {
    require_range("the memory", range.memory, range.bytes);
    const Endpoint place = locator.locate(range.memory, range.bytes);
    if (place.residence == Residence::pageable) require_host_memory("the memory", range.memory);
    if (std::ranges::find(owners, place.gpu) == owners.end()) owners.push_back(place.gpu);
    return place;
  };
  return dispatch(
      call.blocks, {call.name, {}, options, true},
      [&] {
        FileBatch batch = plan_file_batch(mode, ranges, std::move(observer), locate);
        if (!options.stream) options.stream = follow_default_streams(owners);
        return batch;
      },
      [&] { return count_ranges(ranges.size()); });
}

}  // namespace
}  // namespace detail

void read_ranges(std::span<const FileRange> ranges, const TransferOptions& options) {
  detail::move_ranges(detail::blocking("read_ranges"), detail::File::Mode::read, ranges, options);
}

Task read_ranges_async(std::span<const FileRange> ranges, const TransferOptions& options) {
  return detail::move_ranges(detail::async("read_ranges_async"), detail::File::Mode::read, ranges,
                             options);
}

void write_ranges(std::span<const FileRange> ranges, const TransferOptions& options,
                  WriteObserver observer) {
  detail::move_ranges(detail::blocking("write_ranges"), detail::File::Mode::write, ranges, options,
                      std::move(observer));
}

Task write_ranges_async(std::span<const FileRange> ranges, const TransferOptions& options,
                        WriteObserver observer) {
  return detail::move_ranges(detail::async("write_ranges_async"), detail::File::Mode::write, ranges,
                             options, std::move(observer));
}

void raw::read_ranges(std::span<const FileRange> ranges, const TransferOptions& options) {
  detail::move_ranges(detail::blocking("raw::read_ranges"), detail::File::Mode::read, ranges,
                      options);
}

Task raw::read_ranges_async(std::span<const FileRange> ranges, const TransferOptions& options) {
  return detail::move_ranges(detail::async("raw::read_ranges_async"), detail::File::Mode::read,
                             ranges, options);
}

void raw::write_ranges(std::span<const FileRange> ranges, const TransferOptions& options,
                       WriteObserver observer) {
  detail::move_ranges(detail::blocking("raw::write_ranges"), detail::File::Mode::write, ranges,
                      options, std::move(observer));
}

Task raw::write_ranges_async(std::span<const FileRange> ranges, const TransferOptions& options,
                             WriteObserver observer) {
  return detail::move_ranges(detail::async("raw::write_ranges_async"), detail::File::Mode::write,
                             ranges, options, std::move(observer));
}

}  // namespace memlane
