// The kernel for pattern fills. Each thread stores one word, which keeps up with the driver's fill.
#pragma once

#include <cstring>

#include "device/cuda/kernels/words.hpp"
#include "device/kernel_arguments.hpp"

namespace memlane::detail::cuda {

/// The kernel's argument: single bytes from `begin`, whole words from `body`, single bytes to
/// `end`.
struct WordFill {
  /// The pattern as it lies in every aligned word.
  Word word;
  std::uintptr_t begin;
  std::uintptr_t body;
  std::uint64_t words;
  std::uintptr_t end;
};

inline WordFill plan_fill(const PatternFill& fill) {
  const std::uint64_t gap = -fill.to % kWordBytes;
  const std::uint64_t head = gap < fill.bytes ? gap : fill.bytes;
  WordFill plan{
      {}, fill.to, fill.to + head, (fill.bytes - head) / kWordBytes, fill.to + fill.bytes};
  std::uint8_t rotated[kWordBytes];
  for (std::uint32_t at = 0; at < kWordBytes; ++at)
    rotated[at] = fill.pattern[(gap + at) % kWordBytes];
  std::memcpy(&plan.word, rotated, kWordBytes);
  return plan;
}

/// At least one, for the single bytes.
inline std::uint64_t blocks_of(const WordFill& fill) { return fill.words / kBlockThreads + 1; }

MEMLANE_THREAD_CODE void fill_byte(Word word, std::uintptr_t address) {
  const std::uint64_t half = address % kWordBytes < 8 ? word.low : word.high;
  memory_at<std::uint8_t>(address) = static_cast<std::uint8_t>(half >> (address % 8 * 8));
}

MEMLANE_THREAD_CODE void fill_thread(const WordFill& fill, std::uint32_t block,
                                     std::uint32_t thread) {
  const std::uint64_t word = std::uint64_t{block} * kBlockThreads + thread;
  if (word < fill.words) memory_at<Word>(fill.body + word * kWordBytes) = fill.word;
  if (block != 0) return;
  const std::uintptr_t tail = fill.body + fill.words * kWordBytes;
  if (fill.begin + thread < fill.body) fill_byte(fill.word, fill.begin + thread);
  if (tail + thread < fill.end) fill_byte(fill.word, tail + thread);
}

}  // namespace memlane::detail::cuda
