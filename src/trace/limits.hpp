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

/// Of all different names and call stacks together.
inline constexpr std::size_t kMostOriginBytes = std::size_t{512} << 20;
/// Beyond these two, the outer frames and the inner scopes are dropped.
inline constexpr std::size_t kMostStackFrames = 1024;
inline constexpr std::size_t kMostScopeBytes = 4096;

/// A snapshot nests seven deep, and takes about three times its size in memory.
inline constexpr std::size_t kMostNesting = 64;
inline constexpr std::size_t kMostPickleStack = 1'000'000;
inline constexpr std::uint64_t kMostPickleMemory = std::uint64_t{8} << 30;
inline constexpr std::uint64_t kMostPickleGrowth = 8;
inline constexpr std::uint64_t kFreePickleMemory = std::uint64_t{32} << 20;
/// Values visited in a pickle, where one that is shared counts each time.
inline constexpr std::uint64_t kMostItemsPerByte = 8;
inline constexpr std::uint64_t kFreeItems = 1'000'000;

}  // namespace memlane::trace
