// The kernel for strided copies. Consecutive threads take consecutive words of the sequence.
#pragma once

#include "device/cuda/kernels/words.hpp"
#include "device/kernel_arguments.hpp"

namespace memlane::detail::cuda {

/// The kernel's argument.
struct StridedWords {
  StridedCopy copy;
  /// Words are of `1 << word_shift` bytes: the widest that are aligned and lie inside one run.
  std::uint32_t word_shift;
  /// Whether every index and extent fits 32 bits, in which dividing is several times faster.
  bool narrow;
};

inline StridedWords plan_strided_copy(const StridedCopy& copy) {
  std::uint64_t sizes = kWordBytes | copy.to | copy.from | copy.begin | copy.bytes | copy.run_bytes;
  std::uint64_t counts = 0;
  for (std::uint32_t axis = 0; axis < copy.rank; ++axis) {
    if (copy.extents[axis] > 1) sizes |= copy.to_strides[axis] | copy.from_strides[axis];
    counts |= copy.extents[axis];
  }
  std::uint32_t shift = 0;
  while ((sizes >> shift) % 2 == 0) ++shift;
  counts |= ((copy.begin + copy.bytes) | copy.run_bytes) >> shift;
  return {copy, shift, counts <= UINT32_MAX};
}

inline std::uint64_t blocks_of(const StridedWords& plan) {
  return ((plan.copy.bytes >> plan.word_shift) + kCopyBlockWords - 1) / kCopyBlockWords;
}

struct WordMove {
  std::uintptr_t to;
  std::uintptr_t from;
  bool wanted;
};

/// Where the word at this place in the whole sequence comes from and goes.
template <typename Index>
MEMLANE_THREAD_CODE WordMove locate(const StridedWords& plan, Index word) {
  const StridedCopy& copy = plan.copy;
  const auto run_words = static_cast<Index>(copy.run_bytes >> plan.word_shift);
  Index rest = word / run_words;
  const std::uint64_t in_run = std::uint64_t{word - rest * run_words} << plan.word_shift;
  WordMove move{copy.to + in_run, copy.from + in_run, true};
  MEMLANE_KEEP_LOOP
  for (std::uint32_t axis = copy.rank; axis-- > 0;) {
    const auto extent = static_cast<Index>(copy.extents[axis]);
    const Index outer = axis == 0 ? 0 : rest / extent;
    const Index step = rest - outer * extent;
    move.to += step * copy.to_strides[axis];
    move.from += step * copy.from_strides[axis];
    rest = outer;
  }
  return move;
}

template <typename T>
MEMLANE_THREAD_CODE void move_words(const WordMove (&moves)[kWordsInFlight]) {
  T held[kWordsInFlight] = {};
  MEMLANE_UNROLL
  for (std::uint32_t turn = 0; turn < kWordsInFlight; ++turn) {
    if (moves[turn].wanted) held[turn] = memory_at<const T>(moves[turn].from);
  }
  MEMLANE_UNROLL
  for (std::uint32_t turn = 0; turn < kWordsInFlight; ++turn) {
    if (moves[turn].wanted) memory_at<T>(moves[turn].to) = held[turn];
  }
}

MEMLANE_THREAD_CODE void copy_strided_thread(const StridedWords& plan, std::uint32_t block,
                                             std::uint32_t thread) {
  const std::uint64_t begin = plan.copy.begin >> plan.word_shift;
  const std::uint64_t end = begin + (plan.copy.bytes >> plan.word_shift);
  const std::uint64_t first_word = begin + std::uint64_t{block} * kCopyBlockWords + thread;
  WordMove moves[kWordsInFlight] = {};
  MEMLANE_UNROLL
  for (std::uint32_t turn = 0; turn < kWordsInFlight; ++turn) {
    const std::uint64_t word = first_word + turn * kBlockThreads;
    if (word >= end) continue;
    moves[turn] = plan.narrow ? locate(plan, static_cast<std::uint32_t>(word)) : locate(plan, word);
  }
  switch (plan.word_shift) {
    case 0: return move_words<std::uint8_t>(moves);
    case 1: return move_words<std::uint16_t>(moves);
    case 2: return move_words<std::uint32_t>(moves);
    case 3: return move_words<std::uint64_t>(moves);
    default: return move_words<Word>(moves);
  }
}

}  // namespace memlane::detail::cuda
