#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <numeric>
#include <set>

#include <memlane/smem.hpp>

namespace memlane::smem {
namespace {

struct Chunk {
  std::array<std::uint8_t, 16> bytes;
};

/// The hardware's rule, on a byte address.
int swizzled_address(int address, int width) {
  return address ^ ((address >> 7 & (width / 16 - 1)) << 4);
}

template <typename T, typename Layout>
void expect_distinct_elements_within_the_span() {
  std::set<int> offsets;
  for (int row = 0; row < Layout::rows; ++row) {
    for (int column = 0; column < Layout::columns; ++column) {
      offsets.insert(Layout::template offset_bytes<T>(row, column));
    }
  }
  EXPECT_EQ(offsets.size(), Size{Layout::rows} * Layout::columns);
  EXPECT_LE(*offsets.rbegin() + sizeof(T), Layout::template span_bytes<T>());
}

template <typename T, int Rows, int Columns, int Width>
void expect_the_hardwares_swizzle() {
  using Layout = Swizzled<Rows, Columns, Width>;
  constexpr int kPanelBytes = (Rows + 7) / 8 * 8 * Width;
  for (int row = 0; row < Rows; ++row) {
    for (int column = 0; column < Columns; ++column) {
      const int byte = column * static_cast<int>(sizeof(T));
      const int plain = byte / Width * kPanelBytes + row * Width + byte % Width;
      ASSERT_EQ(Layout::template offset_bytes<T>(row, column), swizzled_address(plain, Width))
          << Width << ": " << row << ", " << column;
    }
  }
  expect_distinct_elements_within_the_span<T, Layout>();
}

template <int Width>
void expect_lines_at(const std::array<int, 4>& expected) {
  const std::array lines = {128, 256, 384, 896};
  for (Size at = 0; at < lines.size(); ++at) {
    using Layout = Swizzled<32, Width, Width>;
    EXPECT_EQ(Layout::template offset_bytes<char>(lines[at] / Width, 0), expected[at]);
  }
  expect_the_hardwares_swizzle<char, 16, Width, Width>();
  expect_the_hardwares_swizzle<std::uint16_t, 13, 200, Width>();
  expect_the_hardwares_swizzle<float, 9, 4, Width>();
  expect_the_hardwares_swizzle<Chunk, 24, 19, Width>();
  EXPECT_EQ((Tile<float, Swizzled<8, 8, Width>, 16>::alignment), Size{8} * Width);
}

TEST(SmemLayout, SwizzlesMoveChunksAsTheHardwareDoes) {
  expect_lines_at<32>({144, 256, 400, 912});
  expect_lines_at<64>({144, 288, 432, 944});
  expect_lines_at<128>({144, 288, 432, 1008});
}

TEST(SmemLayout, StridesGiveOffsetsAndTheSpan) {
  EXPECT_EQ((RowMajor<4, 6>::offset_bytes<float>(2, 3)), 60);
  EXPECT_EQ((ColumnMajor<4, 6>::offset_bytes<float>(2, 3)), 56);
  EXPECT_EQ((Padded<4, 6, 1>::offset_bytes<float>(2, 3)), 68);
  EXPECT_EQ((Strided<4, 6, 2, 9>::offset_bytes<double>(2, 3)), 248);
  EXPECT_EQ((Tile<float, Padded<32, 32, 1>>::storage_bytes), (31 * 33 + 32) * sizeof(float));
  EXPECT_EQ((Tile<char, Swizzled<3, 16, 128>>::storage_bytes), 384U);
  expect_distinct_elements_within_the_span<double, Strided<4, 6, 2, 9>>();
  expect_distinct_elements_within_the_span<char, ColumnMajor<5, 7>>();
}

template <typename Layout>
void expect_parts_share_the_tiles_elements() {
  alignas(1024) static std::array<float, 4096> memory;
  const Tile<float, Layout> tile(memory.data());
  const auto part = tile.template sub<8, 40>(3, 5);
  const auto inner = part.template sub<2, 30>(4, 7);
  for (int row = 0; row < 2; ++row) {
    for (int column = 0; column < 30; ++column) {
      const int offset = Layout::template offset_bytes<float>(7 + row, 12 + column);
      EXPECT_EQ(&inner(row, column), &memory.at(offset / sizeof(float)));
      EXPECT_EQ(&part(4 + row, 7 + column), &inner(row, column));
    }
  }
}

TEST(SmemLayout, SubTilesNest) {
  expect_parts_share_the_tiles_elements<Padded<16, 48, 3>>();
  expect_parts_share_the_tiles_elements<ColumnMajor<16, 48>>();
  expect_parts_share_the_tiles_elements<Swizzled<16, 48, 64>>();
}

TEST(SmemLayout, ASwizzleTellsTheBoxesThatFillIt) {
  EXPECT_EQ((Swizzled<21, 64, 128>::panel_columns<float>()), 32);
  EXPECT_EQ((Swizzled<21, 64, 128>::payload_bytes<float>()), 21U * 256);
  EXPECT_EQ((Swizzled<8, 40, 32>::panel_columns<short>()), 16);
  EXPECT_EQ((Swizzled<8, 40, 32>::payload_bytes<short>()), 8U * 96);
  EXPECT_EQ((Swizzled<3, 4, 64>::payload_bytes<char>()), 3U * 64);
}

template <typename Layout, int Count>
void expect_vectors_to_move_adjacent_elements() {
  using Vector = std::array<std::uint16_t, Count>;
  alignas(1024) std::array<std::uint16_t, 2048> memory{};
  const Tile<std::uint16_t, Layout> tile(memory.data());
  const auto part = tile.template sub<8, 32>(3, 8);
  for (int row = 0; row < part.rows; ++row) {
    for (int column = 0; column < part.columns; column += Count) {
      Vector vector{};
      std::iota(vector.begin(), vector.end(), 1 + row * 100 + column);
      part.store(row, column, vector);
      EXPECT_EQ(part.template load<Vector>(row, column), vector);
      EXPECT_EQ(tile.template load<Vector>(3 + row, 8 + column), vector);
    }
  }
  for (int row = 0; row < tile.rows; ++row) {
    for (int column = 0; column < tile.columns; ++column) {
      const bool is_inside = row >= 3 && row < 11 && column >= 8 && column < 40;
      ASSERT_EQ(tile(row, column), is_inside ? 1 + (row - 3) * 100 + column - 8 : 0);
    }
  }
}

TEST(SmemLayout, VectorsMoveAdjacentElementsAndNoOthers) {
  expect_vectors_to_move_adjacent_elements<RowMajor<16, 48>, 8>();
  expect_vectors_to_move_adjacent_elements<Padded<16, 48, 4>, 4>();
  expect_vectors_to_move_adjacent_elements<Swizzled<16, 48, 64>, 8>();
  expect_vectors_to_move_adjacent_elements<Swizzled<16, 48, 32>, 2>();
}

}  // namespace
}  // namespace memlane::smem
