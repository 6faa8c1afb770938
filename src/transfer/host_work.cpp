#include "transfer/host_work.hpp"

#include <algorithm>
#include <bit>

namespace memlane::detail {
namespace {

/// A few for each thread, so that they all end at about the same time.
constexpr std::size_t kFewestPieces = 32;
/// A piece takes 10 to 60 us: long beside taking one, and short beside a flight of a ring.
constexpr std::size_t kSmallestPiece = 64 * kKiB;
constexpr std::size_t kLargestPiece = 256 * kKiB;
/// One thread is done with less before another has woken.
constexpr std::size_t kSmallestForThreads = 512 * kKiB;
/// Larger than a core's own cache.
constexpr std::size_t kSmallestStreamed = 4 * kMiB;

}  // namespace

std::size_t piece_size(std::size_t total) noexcept {
  return std::clamp(std::bit_floor(total / kFewestPieces), kSmallestPiece, kLargestPiece);
}

bool is_worth_threads(std::size_t total) noexcept { return total >= kSmallestForThreads; }

Stores stores_for(std::size_t total) noexcept {
  return total >= kSmallestStreamed ? Stores::streaming : Stores::cached;
}

}  // namespace memlane::detail
