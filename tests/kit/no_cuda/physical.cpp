#include "kit/physical.hpp"

namespace memlane::testing {

std::vector<Piece> physical_pieces(const void* /*pointer*/, std::size_t /*bytes*/) { return {}; }

}  // namespace memlane::testing
