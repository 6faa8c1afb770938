#include "fake_driver/library_kernels.hpp"

#include <algorithm>
#include <cstring>

#include "device/cuda/kernels/copy_segments.hpp"
#include "device/cuda/kernels/copy_strided.hpp"
#include "device/cuda/kernels/fill.hpp"
#include "device/gpu.hpp"
#include "fake_driver/window.hpp"

namespace memlane::testing::fake {
namespace {

using detail::Segment;
using detail::StridedCopy;
using detail::cuda::kWordBytes;

/// A fill is written in pieces of this size, a multiple of the pattern's.
constexpr std::size_t kFillPieceBytes = std::size_t{256} << 10;

template <typename T>
const T& argument_of(const Launch& launch) {
  return *static_cast<const T*>(launch.parameters[0]);
}

void add_access(Work& work, Span span) {
  if (span.bytes == 0) refuse_misuse("a kernel is given no bytes", CUDA_ERROR_INVALID_VALUE);
  if (!core().settings.pageable_access || !is_pageable(span.address)) work.spans.push_back(span);
}

/// Calls `visit(to, from, bytes)` for each run, or the part of it that is copied.
template <typename Visit>
void for_each_run(const StridedCopy& copy, Visit visit) {
  for (std::uint64_t at = copy.begin, end = at + copy.bytes; at < end;) {
    const std::uint64_t in_run = at % copy.run_bytes;
    CUdeviceptr to = copy.to + in_run;
    CUdeviceptr from = copy.from + in_run;
    std::uint64_t rest = at / copy.run_bytes;
    for (std::uint32_t axis = copy.rank; axis-- > 0; rest /= copy.extents[axis]) {
      to += rest % copy.extents[axis] * copy.to_strides[axis];
      from += rest % copy.extents[axis] * copy.from_strides[axis];
    }
    if (rest != 0) refuse_misuse("a copy runs past its last run", CUDA_ERROR_INVALID_VALUE);
    const std::uint64_t bytes = std::min(end - at, copy.run_bytes - in_run);
    visit(to, from, bytes);
    at += bytes;
  }
}

void widen(Span& hull, Span part) {
  if (hull.bytes == 0) hull = part;
  const CUdeviceptr begin = std::min(hull.address, part.address);
  hull = {begin, std::max(hull.end(), part.end()) - begin};
}

}  // namespace

Work copy_segments_kernel(const Launch& launch) {
  const auto& table = argument_of<detail::cuda::SegmentTable>(launch);
  require(launch.columns <= std::size(table.segments));
  std::vector<Segment> segments(table.segments, table.segments + launch.columns);
  Work work;
  for (const auto& [to, from, bytes] : segments) {
    if (bytes > detail::Kernels::kLargestSegment || Span{to, bytes}.overlaps({from, bytes})) {
      refuse_misuse("a segment is too large, or its ends overlap", CUDA_ERROR_INVALID_VALUE);
    }
    add_access(work, {to, bytes});
    add_access(work, {from, bytes});
  }
  // They have no set order, so that a caller who counts on one is found out.
  std::ranges::reverse(segments);
  work.run = [segments = std::move(segments)] {
    for (const auto& [to, from, bytes] : segments) {
      Window({to, bytes}).copy_from(Window({from, bytes}), to, from, bytes);
    }
  };
  return work;
}

Work fill_kernel(const Launch& launch) {
  const auto& fill = argument_of<detail::cuda::WordFill>(launch);
  const Span span{fill.begin, fill.end - fill.begin};
  Work work;
  add_access(work, span);
  work.run = [span, word = fill.word] {
    std::vector<std::uint8_t> words(std::min(span.bytes, kFillPieceBytes) + 2 * kWordBytes);
    for (std::size_t at = 0; at + kWordBytes <= words.size(); at += kWordBytes) {
      std::memcpy(&words[at], &word, kWordBytes);
    }
    const Window window(span);
    for (std::size_t done = 0; done < span.bytes; done += kFillPieceBytes) {
      window.write(span.address + done, &words[span.address % kWordBytes],
                   std::min(kFillPieceBytes, span.bytes - done));
    }
  };
  return work;
}

Work copy_strided_kernel(const Launch& launch) {
  const StridedCopy& copy = argument_of<detail::cuda::StridedWords>(launch).copy;
  Span written;
  Span read;
  for_each_run(copy, [&](CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
    widen(written, {to, bytes});
    widen(read, {from, bytes});
  });
  Work work;
  add_access(work, written);
  add_access(work, read);
  work.run = [copy, written, read] {
    const Window destination(written);
    const Window source(read);
    for_each_run(copy, [&](CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
      destination.copy_from(source, to, from, bytes);
    });
  };
  return work;
}

}  // namespace memlane::testing::fake
