#include "transfer/host_work.hpp"

#include <algorithm>
#include <bit>

#include "transfer/settings.hpp"

namespace memlane::detail {
namespace {

/// A few for each thread, so that they all end at about the same time.
constexpr std::size_t kFewestPieces = 32;

}  // namespace

std::size_t piece_size(std::size_t total) noexcept {
  return std::clamp(std::bit_floor(total / kFewestPieces), g_tuning.min_piece, g_tuning.max_piece);
}

bool is_for_the_team(std::size_t total) noexcept { return total >= g_tuning.parallel_from; }

Stores stores_for(std::size_t total) noexcept {
  return total >= g_tuning.stream_from ? Stores::streaming : Stores::cached;
}

}  // namespace memlane::detail
