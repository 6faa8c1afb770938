#include "device/cpu/team.hpp"

#include <algorithm>

namespace memlane::detail {

void in_parallel(std::size_t total, std::size_t piece_bytes,
                 const std::function<void(std::size_t, std::size_t)>& piece) {
  for (std::size_t offset = 0; offset < total; offset += piece_bytes) {
    piece(offset, std::min(piece_bytes, total - offset));
  }
}

}  // namespace memlane::detail
