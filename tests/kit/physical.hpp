#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace memlane::testing {

/// A run of bytes in one page or chunk.
struct Piece {
  std::uint64_t owner = 0;
  std::size_t offset = 0;
  std::size_t bytes = 0;

  bool operator==(const Piece&) const = default;
};

/// The physical memory behind a range. Only the fake driver tells; elsewhere it is empty.
[[nodiscard]] std::vector<Piece> physical_pieces(const void* pointer, std::size_t bytes);

}  // namespace memlane::testing
