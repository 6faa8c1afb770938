// What a file may hold. Each limit is far above real use; docs/traces.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace memlane::trace {

/// After decompression.
inline constexpr std::uint64_t kMostFileBytes = std::uint64_t{16} << 30;
/// Real traces shrink to a twentieth at best. The first `kFreeExpansionBytes` may shrink further.
inline constexpr std::uint64_t kMostExpansion = 200;
inline constexpr std::uint64_t kFreeExpansionBytes = std::uint64_t{256} << 20;

inline constexpr std::size_t kMostEvents = 500'000'000;
inline constexpr std::size_t kMostPools = 4096;
inline constexpr std::size_t kMostStreams = 65'535;
/// Beyond any address space, and far enough from 2^64 that no sum or scaled size wraps.
inline constexpr std::uint64_t kMostLiveBytes = std::uint64_t{1} << 56;
/// Of a line, a quoted row, or a name.
inline constexpr std::size_t kMostLineBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMostLinesAboveHeader = 10'000;
/// Blank lines, comments and repeated headers, one after another.
inline constexpr std::size_t kMostIdleLines = 2'000'000;
inline constexpr std::size_t kMostStackFrames = 100'000;

}  // namespace memlane::trace
