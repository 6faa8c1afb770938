#pragma once

#include "fake_driver/address_space.hpp"

namespace memlane::testing::fake {

/// The bytes of a span that is pageable or wholly accessible. It is translated once, so that many
/// small accesses are quick. Every address given lies inside the span.
class Window {
 public:
  explicit Window(Span span);

  void read(CUdeviceptr address, std::uint8_t* to, std::size_t bytes) const;
  void write(CUdeviceptr address, const std::uint8_t* from, std::size_t bytes) const;
  void copy_from(const Window& source, CUdeviceptr to, CUdeviceptr from, std::size_t bytes) const;

 private:
  /// Calls `visit(storage, offset in it, length, bytes before it)` across a range.
  template <typename Visit>
  void for_each_piece(CUdeviceptr address, std::size_t bytes, Visit visit) const;

  CUdeviceptr start_;
  /// Empty if the host can touch the memory at its address.
  std::vector<Piece> pieces_;
};

}  // namespace memlane::testing::fake
