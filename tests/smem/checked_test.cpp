// The checked build, which on the host throws where a kernel would trap.
#define MEMLANE_SMEM_CHECKED 1

#include <gtest/gtest.h>

#include <array>

#include <memlane/smem.hpp>

#include "kit/throws.hpp"

namespace memlane::smem {
namespace {

TEST(SmemChecked, EveryIndexIsChecked) {
  using Error = std::out_of_range;
  using testing::throws;
  alignas(1024) static std::array<char, 8192> memory;
  SharedMemoryManager<> manager(memory.data(), memory.size());
  const auto tiles = manager.tile_array<float, Swizzled<8, 16, 64>, 2>();
  const auto plain = manager.tile<float, RowMajor<4, 6>>();
  const auto fixed = manager.array<int, 3>();
  const auto varying = manager.array<int>(5);
  tiles[1](7, 15) = plain.sub<2, 2>(2, 4)(1, 1) = 1;
  fixed[2] = varying[4] = 1;

  EXPECT_TRUE(throws<Error>([&] { tiles[2]; }, {"tile 2", "array of 2"}));
  EXPECT_TRUE(throws<Error>([&] { tiles[0](8, 0); }, {"row 8", "8 rows"}));
  EXPECT_TRUE(throws<Error>([&] { plain(0, -1); }, {"column -1", "6 columns"}));
  EXPECT_TRUE(throws<Error>([&] { plain.sub<2, 2>(3, 0); }, {"row 4", "4 rows"}));
  EXPECT_TRUE(throws<Error>([&] { plain.sub<2, 2>(0, 0)(0, 2); }, {"column 2", "2 columns"}));
  EXPECT_TRUE(throws<Error>([&] { tiles[0].sub<2, 4>(0, 0)(2, 0); }, {"row 2", "2 rows"}));
  EXPECT_TRUE(throws<Error>([&] { fixed[3]; }, {"index 3", "array of 3"}));
  EXPECT_TRUE(throws<Error>([&] { varying[5]; }, {"index 5", "array of 5"}));
}

TEST(SmemChecked, AVectorMustBeAlignedAndEndInside) {
  using Error = std::out_of_range;
  using Quad = std::array<float, 4>;
  using testing::throws;
  alignas(1024) static std::array<char, 1024> memory;
  const Tile<float, Swizzled<8, 14, 64>> tile(memory.data());
  const Tile<float, RowMajor<8, 16>> plain(memory.data());
  tile.store(7, 8, plain.load<Quad>(7, 12));

  EXPECT_TRUE(throws<Error>([&] { tile.load<Quad>(0, 12); }, {"column 15", "14 columns"}));
  EXPECT_TRUE(throws<Error>([&] { tile.store(0, 2, Quad{}); }, {"16 bytes", "8 past"}));
  EXPECT_TRUE(throws<Error>([&] { plain.sub<2, 8>(0, 1).load<Quad>(0, 0); }, {"4 past"}));
  EXPECT_TRUE(throws<Error>([&] { tile.sub<2, 6>(0, 0).load<Quad>(0, 4); }, {"6 columns"}));
  EXPECT_TRUE(throws<Error>([&] { tile.sub<2, 6>(0, 0).store(0, 4, Quad{}); }, {"6 columns"}));
}

}  // namespace
}  // namespace memlane::smem
