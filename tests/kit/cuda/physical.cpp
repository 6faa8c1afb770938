#include "kit/physical.hpp"

#include "fake_driver/control.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {

std::vector<Piece> physical_pieces(const void* pointer, std::size_t bytes) {
  std::vector<Piece> pieces;
  if (!on_fake_driver()) return pieces;
  for (const fake::Extent& extent : fake::physical_extents(pointer, bytes)) {
    pieces.push_back({extent.handle, extent.offset, extent.bytes});
  }
  return pieces;
}

}  // namespace memlane::testing
