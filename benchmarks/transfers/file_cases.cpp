#include "transfers/file_cases.hpp"

#include <atomic>
#include <future>
#include <stdexcept>

#include <memlane/file_batch.hpp>

#include "transfers/scratch_file.hpp"

namespace memlane::bench::transfers {
namespace {

/// As after the header of a safetensors file.
constexpr std::size_t kOddOffset = 1000;
constexpr std::size_t kRanges = 15'000;
/// Of the allocations that a framework gives its tensors.
constexpr std::size_t kRangeAlignment = 512;
constexpr std::size_t kCallers = 4;
constexpr std::size_t kDiskRequests = 16;
constexpr std::size_t kDiskRequestBytes = 2 * kMiB;
constexpr std::size_t kCheckedTail = 4 * kKiB;

void on_threads(std::size_t count, const std::function<void(std::size_t)>& body) {
  std::vector<std::future<void>> calls;
  calls.reserve(count);
  for (std::size_t at = 0; at < count; ++at) {
    calls.push_back(std::async(std::launch::async, body, at));
  }
  for (std::future<void>& call : calls) call.get();
}

/// A file of random bytes, and room for them on the device.
struct FileEnds {
  FileEnds(Workspace& space, const std::filesystem::path& folder, std::size_t size)
      : peer(space.peer()),
        contents(space.random(MemoryKind::host).next(size).data, size),
        file(folder) {
    Region& region = space.scratch(MemoryKind::device);
    device = region.view.view(region.next(size).offset, size);
    file.write(contents);
  }

  [[nodiscard]] Case read_case(const std::string& name, std::size_t offset) const {
    const std::size_t bytes = contents.size() - offset;
    Case work = {name, bytes};
    work.pieces = [=, this] {
      return std::vector<Piece>{{device.data<std::byte>(), &contents[offset], bytes}};
    };
    const auto read = [=, this] { device.copy_from_file(file.path(), offset, 0, bytes); };
    work.routes = {{"memlane", false, read}};
    work.rounds = 5;
    work.seconds_per_route = 0.5;
    return work;
  }

  Peer& peer;
  std::span<const std::byte> contents;
  ScratchFile file;
  MemoryView device;
};

/// Neighbours in the file, but not in memory.
Case ranges_case(const FileEnds& ends, const std::string& name) {
  const std::size_t count = std::min(kRanges, ends.contents.size() / (4 * kRangeAlignment));
  const std::size_t stride = ends.contents.size() / count / kRangeAlignment * kRangeAlignment;
  const std::size_t each = stride - kRangeAlignment / 2 + 2;
  const FileRef file = ends.file.path();
  std::vector<FileRange> views;
  std::vector<raw::FileRange> pointers;
  std::vector<Piece> pieces;
  for (std::size_t at = 0; at < count; ++at) {
    const std::size_t offset = kOddOffset + at * each;
    const MemoryView view = ends.device.view(at * stride, each);
    views.push_back({file, offset, view});
    pointers.push_back({file, offset, view.data(), each});
    pieces.push_back({view.data<std::byte>(), &ends.contents[offset], each});
  }
  Case work = ends.read_case(name + ", " + std::to_string(count) + " ranges", 0);
  work.bytes = count * each;
  work.pieces = [=] { return pieces; };
  work.routes = {{"memlane", false, [=] { read_ranges(views); }},
                 {"raw", false, [=] { raw::read_ranges(pointers); }}};
  return work;
}

Case callers_case(const FileEnds& ends, const std::string& name) {
  Case work = ends.read_case(name + ", " + std::to_string(kCallers) + " callers", 0);
  work.routes.front().run = [&ends] {
    on_threads(kCallers, [&](std::size_t caller) {
      const std::size_t begin = ends.contents.size() * caller / kCallers;
      const std::size_t end = ends.contents.size() * (caller + 1) / kCallers;
      ends.device.copy_from_file(ends.file.path(), begin, begin, end - begin);
    });
  };
  return work;
}

/// The device holds the file's contents, and the file is emptied before each sample.
Case write_case(const FileEnds& ends, const std::string& name) {
  Case work = {name, ends.contents.size()};
  work.before_sample = [&ends] { std::filesystem::resize_file(ends.file.path(), 0); };
  work.routes = {{"memlane", false, [&ends] { ends.device.copy_to_file(ends.file.path()); }}};
  work.after_sample = [&ends] {
    std::vector<std::byte> tail(kCheckedTail);
    ends.file.read(tail, ends.contents.size() - tail.size());
    if (!std::ranges::equal(tail, ends.contents.last(tail.size()))) {
      throw std::runtime_error("wrong bytes in the file");
    }
  };
  work.rounds = 3;
  work.seconds_per_route = 1;
  return work;
}

}  // namespace

void add_cached_file_cases(Workspace& space, const std::filesystem::path& folder,
                           const std::string& place, std::size_t bytes, const AddCase& add) {
  const FileEnds ends(space, folder, bytes);
  const std::string name = place + "->device";
  // The system does more for a page's first reads than for later ones.
  for (const char* which : {", first read", ", second read"}) {
    Case early = ends.read_case(name + which, kOddOffset);
    early.seconds_per_route = 1e-9;
    add(early);
  }
  add(ends.read_case(name + ", offset 0", 0));
  add(ends.read_case(name + ", offset " + std::to_string(kOddOffset), kOddOffset));
  add(ranges_case(ends, name));
  add(callers_case(ends, name));
  add(write_case(ends, "device->" + place));
}

void add_uncached_file_case(Workspace& space, const std::filesystem::path& folder,
                            std::size_t bytes, const AddCase& add) {
  const FileEnds ends(space, folder, bytes);
  ScratchFile::Direct direct(ends.file);
  if (!direct) return;
  const std::size_t request = std::min(kDiskRequestBytes, bytes / kDiskRequests / 4096 * 4096);
  std::byte* room = space.scratch(MemoryKind::host).next(kDiskRequests * request).data;
  const auto read_disk = [&] {
    std::atomic<std::size_t> next = 0;
    on_threads(kDiskRequests, [&](std::size_t thread) {
      for (std::size_t at = 0; (at = next.fetch_add(request)) + request <= bytes;) {
        direct.read({room + thread * request, request}, at);
      }
    });
  };
  Case work = ends.read_case("uncached file->device", kOddOffset);
  work.before_sample = [&] { ends.file.drop_from_cache(); };
  work.routes.insert(work.routes.begin(), {"disk alone", true, read_disk});
  work.routes.front().is_checked = false;
  work.rounds = 2;
  work.seconds_per_route = 1;
  add(work);
}

}  // namespace memlane::bench::transfers
