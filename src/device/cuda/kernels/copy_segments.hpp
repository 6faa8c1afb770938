// The kernel for batches. Each segment has a column of blocks, and each block copies one slice.
#pragma once

#include <cstddef>

#include "device/cuda/kernels/words.hpp"
#include "device/kernel_arguments.hpp"

namespace memlane::detail::cuda {

/// The kernel's argument; the grid's width says how much of it is used.
struct SegmentTable {
  /// Every driver and GPU takes 4 KiB of arguments.
  static constexpr std::size_t kCapacity = 4096 / sizeof(Segment);

  Segment segments[kCapacity];
};

inline std::uint64_t slices_of(std::uint64_t bytes) {
  constexpr std::uint64_t kSliceBytes = kCopyBlockWords * kWordBytes;
  return (bytes + kSliceBytes - 1) / kSliceBytes;
}

/// A segment as single bytes, then words that are aligned at the destination, then single bytes.
struct SegmentParts {
  static constexpr std::uint32_t kLongestEdge = 2 * kWordBytes;

  std::uint32_t head;
  std::uint32_t words;
  /// How far into an aligned word of the source each of those words starts.
  std::uint32_t skew;
};

MEMLANE_THREAD_CODE SegmentParts parts_of(const Segment& segment) {
  const auto bytes = static_cast<std::uint32_t>(segment.bytes);
  auto head = static_cast<std::uint32_t>(-segment.to % kWordBytes);
  const auto skew = static_cast<std::uint32_t>((segment.from + head) % kWordBytes);
  // A skewed word is cut from two aligned ones, and both must lie inside the source.
  if (skew > head) head += kWordBytes;
  const std::uint32_t edges = head + (kWordBytes - skew) % kWordBytes;
  return {head < bytes ? head : bytes, edges < bytes ? (bytes - edges) / kWordBytes : 0, skew};
}

/// The 64 bits that start `bits` into `low`, which is less than 64.
MEMLANE_THREAD_CODE std::uint64_t funnel(std::uint64_t low, std::uint64_t high,
                                         std::uint32_t bits) {
  return low >> bits | high << 1 << (63 - bits);
}

/// The word that starts `skew` bytes into `first`.
MEMLANE_THREAD_CODE Word join(Word first, Word second, std::uint32_t skew) {
  const bool late = skew >= 8;
  const std::uint64_t low = late ? first.high : first.low;
  const std::uint64_t middle = late ? second.low : first.high;
  const std::uint64_t high = late ? second.high : second.low;
  return {funnel(low, middle, skew % 8 * 8), funnel(middle, high, skew % 8 * 8)};
}

/// Copies the word at `first_word`, and those at whole blocks' distance from it in its slice.
template <bool Skewed>
MEMLANE_THREAD_CODE void copy_words(const Segment& segment, SegmentParts parts,
                                    std::uint32_t first_word) {
  const std::uintptr_t to = segment.to + parts.head;
  const std::uintptr_t from = segment.from + parts.head - parts.skew;
  Word first[kWordsInFlight] = {};
  Word second[kWordsInFlight] = {};
  MEMLANE_UNROLL
  for (std::uint32_t turn = 0; turn < kWordsInFlight; ++turn) {
    const std::uint32_t word = first_word + turn * kBlockThreads;
    if (word >= parts.words) continue;
    first[turn] = memory_at<const Word>(from + word * kWordBytes);
    if (Skewed) second[turn] = memory_at<const Word>(from + (word + 1) * kWordBytes);
  }
  MEMLANE_UNROLL
  for (std::uint32_t turn = 0; turn < kWordsInFlight; ++turn) {
    const std::uint32_t word = first_word + turn * kBlockThreads;
    if (word >= parts.words) continue;
    memory_at<Word>(to + word * kWordBytes) =
        Skewed ? join(first[turn], second[turn], parts.skew) : first[turn];
  }
}

MEMLANE_THREAD_CODE void copy_segment_thread(const Segment& segment, std::uint32_t slice,
                                             std::uint32_t thread) {
  constexpr std::uint32_t kEdge = SegmentParts::kLongestEdge;
  const SegmentParts parts = parts_of(segment);

  // One warp takes the head and one the tail. Their loads are in flight together with the words'.
  const std::uint32_t tail = parts.head + parts.words * kWordBytes;
  const std::uint32_t edge = thread < kEdge ? thread : tail + thread - kEdge;
  const bool has_edge = slice == 0 && edge < (thread < kEdge ? parts.head : segment.bytes);
  const std::uint8_t edge_byte = has_edge ? memory_at<const std::uint8_t>(segment.from + edge) : 0;

  const std::uint32_t first_word = slice * kCopyBlockWords + thread;
  if (parts.skew == 0) {
    copy_words<false>(segment, parts, first_word);
  } else {
    copy_words<true>(segment, parts, first_word);
  }
  if (has_edge) memory_at<std::uint8_t>(segment.to + edge) = edge_byte;
}

}  // namespace memlane::detail::cuda
