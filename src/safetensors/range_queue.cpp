#include "safetensors/range_queue.hpp"

#include <algorithm>
#include <utility>

#include "base/sizes.hpp"

namespace memlane::safetensors {
namespace {

using detail::kKiB;
using detail::kMiB;

/// A range takes about a microsecond and a hundred bytes to handle, which these outweigh. Reads go
/// lower because their other way moves the gaps too.
constexpr std::size_t kShortestRead = 4 * kKiB;
constexpr std::size_t kShortestWrite = 256 * kKiB;
/// It starts small for small tensors, and doubles up to a batch of about a millisecond.
constexpr std::size_t kLeastScratch = kMiB;
constexpr std::size_t kMostScratch = 64 * kMiB;

StridedView packed_like(const Runs& runs, const MemoryView& memory) {
  std::vector<std::size_t> shape;
  shape.reserve(runs.axes.size());
  for (const Axis& axis : runs.axes) shape.push_back(axis.extent);
  return StridedView::packed(memory, runs.run_bytes, shape);
}

bool fits_scratch(const Runs& runs, std::size_t bytes) noexcept {
  return bytes <= kMostScratch && runs.axes.size() <= StridedView::kMaxRank;
}

}  // namespace

RangeQueue::RangeQueue(Direction direction, detail::TaskGroup& group, Stream stream)
    : direction_(direction), group_(group), stream_(std::move(stream)) {}

void RangeQueue::read(std::string_view name, const FileRef& file, const Runs& from,
                      const MemoryView& to) {
  std::size_t filled = 0;
  const auto next = [&](std::size_t bytes) {
    bytes_waiting_ += bytes;
    return to.view(std::exchange(filled, filled + bytes), bytes);
  };
  if (from.axes.empty() || from.run_bytes >= kShortestRead) {
    return from.for_each([&](std::size_t offset) {
      ranges_.push_back({file, offset, next(from.run_bytes), name});
    });
  }
  from.for_each_part([](const Runs& part) { return fits_scratch(part, part.span()); },
                     [&](const Runs& part) {
                       const MemoryView scratch = take_scratch(to, part.span());
                       ranges_.push_back({file, part.offset, scratch, name});
                       copies_.push_back({packed_like(part, next(part.size_bytes())),
                                          StridedView(scratch, part.run_bytes, part.axes)});
                     });
}

void RangeQueue::write(std::string_view name, const MemoryView& memory, const Runs& from,
                       const FileRef& file, std::uint64_t file_offset) {
  const auto append = [&](const MemoryView& bytes) {
    ranges_.push_back({file, file_offset, bytes, name});
    file_offset += bytes.size_bytes();
    bytes_waiting_ += bytes.size_bytes();
  };
  if (from.axes.empty() || from.run_bytes >= kShortestWrite) {
    return from.for_each([&](std::size_t offset) { append(memory.view(offset, from.run_bytes)); });
  }
  from.for_each_part([](const Runs& part) { return fits_scratch(part, part.size_bytes()); },
                     [&](const Runs& part) {
                       const MemoryView scratch = take_scratch(memory, part.size_bytes());
                       const MemoryView span = memory.view(part.offset, part.span());
                       copies_.push_back({packed_like(part, scratch),
                                          StridedView(span, part.run_bytes, part.axes)});
                       append(scratch);
                     });
}

void RangeQueue::flush() {
  if (ranges_.empty()) return;
  const bool reads = direction_ == Direction::read;
  if (!reads) start_copies();
  group_.add(bytes_waiting_, [&](const std::stop_token& stop) {
    const TransferOptions options{.stream = stream_, .stop = stop, .background = true};
    return reads ? read_ranges_async(ranges_, options) : write_ranges_async(ranges_, options);
  });
  if (reads) start_copies();
  ranges_.clear();
  bytes_waiting_ = 0;
  for (Scratch& scratch : scratches_) scratch.used = 0;
}

MemoryView RangeQueue::take_scratch(const MemoryView& beside, std::size_t bytes) {
  const Device device = beside.is_host_accessible() ? Device::cpu() : beside.device();
  auto scratch = std::ranges::find(scratches_, device, &Scratch::device);
  if (scratch == scratches_.end()) scratch = scratches_.insert(scratch, {device});
  const std::size_t size = scratch->buffer.size_bytes();
  if (scratch->used + bytes > size) {
    if (scratch->used != 0) flush();
    if (size < kMostScratch) {
      scratch->buffer =
          DeviceMemory(std::clamp(std::max(2 * size, bytes), kLeastScratch, kMostScratch), device,
                       {.name = "safetensors scratch",
                        .stream = device == beside.device() ? beside.stream() : Stream()});
    }
  }
  const std::size_t offset = scratch->used;
  scratch->used += bytes + -bytes % kDefaultAlignment;
  return scratch->buffer.view(offset, bytes);
}

void RangeQueue::start_copies() {
  for (const StridedCopy& copy : copies_) {
    group_.add(0, [&](const std::stop_token& stop) {
      return copy.to.copy_from_async(copy.from,
                                     {.stream = stream_, .stop = stop, .background = true});
    });
  }
  copies_.clear();
}

}  // namespace memlane::safetensors
