// What the library's kernels are given. Host code and the kernels both include this.
#pragma once

#include <cstdint>

namespace memlane::detail {

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot call the members of std::array.

/// One copy of a batch. Its ends do not overlap.
struct Segment {
  std::uintptr_t to;
  std::uintptr_t from;
  std::uint64_t bytes;
};

/// Byte `i` of the range becomes `pattern[i % 16]`. Address and size may be odd.
struct PatternFill {
  std::uintptr_t to;
  std::uint64_t bytes;
  std::uint8_t pattern[16];
};

/// Runs of `run_bytes` contiguous bytes, spaced along up to eight axes, outermost first. Taken in
/// row-major order they form one sequence of bytes, of which `bytes` from `begin` are copied. That
/// part may start and end inside a run. Addresses are computed modulo 2^64.
struct StridedCopy {
  static constexpr std::uint32_t kMaxRank = 8;

  std::uintptr_t to;
  std::uintptr_t from;
  std::uint64_t begin;
  std::uint64_t bytes;
  std::uint64_t run_bytes;
  std::uint32_t rank;
  std::uint64_t extents[kMaxRank];
  std::uint64_t to_strides[kMaxRank];
  std::uint64_t from_strides[kMaxRank];
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace memlane::detail
