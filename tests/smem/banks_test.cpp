#include <gtest/gtest.h>

#include <array>

#include <memlane/smem.hpp>

namespace memlane::smem {
namespace {

using Passes = std::array<int, 3>;

/// For 4, 8 and 16 bytes, with each lane at the start of its own row.
template <typename Layout>
constexpr Passes kColumnPasses = {passes<float, Layout>(down_column(4)),
                                  passes<float, Layout>(down_column(8)),
                                  passes<float, Layout>(down_column(16))};

TEST(SmemBanks, ColumnsCostWhatTheirPitchAndSwizzleImply) {
  EXPECT_EQ((kColumnPasses<RowMajor<32, 32>>), (Passes{32, 32, 32}));
  EXPECT_EQ((kColumnPasses<Padded<32, 32, 1>>), (Passes{1, kInvalidAccess, kInvalidAccess}));
  EXPECT_EQ((kColumnPasses<Padded<32, 32, 4>>), (Passes{4, 4, 4}));
  EXPECT_EQ((kColumnPasses<Swizzled<32, 32, 128>>), (Passes{4, 4, 4}));
  EXPECT_EQ((kColumnPasses<RowMajor<32, 16>>), (Passes{16, 16, 16}));
  EXPECT_EQ((kColumnPasses<Swizzled<32, 16, 64>>), (Passes{4, 4, 4}));
  EXPECT_EQ((kColumnPasses<RowMajor<32, 8>>), (Passes{8, 8, 8}));
  EXPECT_EQ((kColumnPasses<Swizzled<32, 8, 32>>), (Passes{4, 4, 4}));
}

TEST(SmemBanks, LanesShareAWordAndIdleLanesAreFree) {
  using Wide = RowMajor<32, 128>;
  EXPECT_EQ((passes<float, Wide>(along_row(4, 0))), 1);
  EXPECT_EQ((passes<char, Wide>(along_row(1))), 1);
  EXPECT_EQ((passes<float, Wide>(along_row(4, 2))), 2);
  EXPECT_EQ((passes<float, Wide>(along_row(16, 4))), 4);
  EXPECT_TRUE((is_conflict_free<float, Wide>(along_row(16, 4))));
  constexpr WarpAccess kFew = warp_access(16, [](int lane) {
    return lane < 3 ? At{lane, 0} : At{};
  });
  EXPECT_EQ((passes<float, Wide>(kFew)), 3);
  EXPECT_EQ(ideal_passes(kFew), 1);
}

struct Measured {
  int bytes;
  bool is_store;
  int wavefronts;
  /// Each lane's offset, in multiples of `bytes`; -1 if it takes no part.
  std::array<int, kWarpLanes> places;
};

/// Counted by Nsight Compute on an H100. Merged and unmerged groups would differ in each.
// clang-format off
constexpr std::array<Measured, 10> kMeasured = {{
    // Each half pairs up in its own way.
    {8, false, 4, {15, 15, 21, 21,  7,  7,  4,  4, 17, 17, 21, 21, 26, 26, 23, 23,
                   20, 25, 20, 25, 23,  8, 23,  8, 19,  8, 19,  8, 29,  9, 29,  9}},
    // Paired with lane ^ 3.
    {8, false, 2, { 7,  0,  0,  7,  4,  3,  3,  4,  2,  3,  3,  2,  4,  7,  7,  4,
                    7,  6,  6,  7,  6,  3,  3,  6,  0,  1,  1,  0,  2,  1,  1,  2}},
    // Paired with lane ^ 2.
    {8, false, 2, {10,  2, 10,  2, 16, 28, 16, 28, 24, 26, 24, 26, 17, 28, 17, 28,
                    5, 30,  5, 30, 27, 10, 27, 10, 26, 30, 26, 30, 29, 25, 29, 25}},
    // Paired with lane ^ 2, or alone.
    {8, false, 2, {-1, -1, -1,  2, 17, -1, -1, 24, -1,  0, 16, -1, -1,  9, -1, -1,
                   -1,  2, 15,  2,  6,  6, -1,  6,  2, 16, -1, -1, -1,  7, 22, -1}},
    // Only the first half pairs up.
    {16, false, 7, {16, 16, 14, 14,  1,  1,  7,  7,  3,  3, 20, 20,  6,  6, 30, 30,
                     2, 17, 22, 13, 21, 31,  8, 18, 18,  1, 23, 31,  1, 14, 14,  3}},
    // Each half pairs up in its own way.
    {16, false, 6, { 4,  4,  4,  4,  2,  2, 14, 14, 15, 15,  7,  7,  5,  5,  8,  8,
                    10,  2, 10,  2,  7,  7,  7,  7,  7, 10,  7, 10,  4,  8,  4,  8}},
    // Paired with lane ^ 1, or alone.
    {16, false, 4, {10, 10,  8,  8, 11, 11,  2, -1, -1,  7,  0,  0, -1,  6, -1, -1,
                     6,  6, -1, 10, -1, 13, 12, -1, 14, 14, -1,  6, -1, 15, -1,  0}},
    // Even lanes.
    {16, false, 4, { 8, -1, 15, -1,  2, -1,  4, -1,  2, -1,  5, -1, 10, -1,  1, -1,
                     3, -1,  8, -1, 12, -1, 13, -1, 11, -1,  3, -1, 12, -1,  7, -1}},
    // Paired with lane ^ 1.
    {16, false, 4, {18, 18,  9,  9,  7,  7,  5,  5, 11, 11, 23, 23, 14, 14, 26, 26,
                    16, 16, 24, 24, 22, 22, 24, 24, 22, 22, 22, 22, 18, 18, 27, 27}},
    // Paired with lane ^ 2.
    {16, true, 4, { 1,  3,  1,  3,  4, 13,  4, 13,  2, 14,  2, 14,  1,  1,  1,  1,
                    4,  6,  4,  6,  7,  9,  7,  9,  8,  9,  8,  9,  8, 13,  8, 13}},
}};
// clang-format on

TEST(SmemBanks, PassesEqualTheHardwaresCounters) {
  for (const Measured& measured : kMeasured) {
    WarpAccess access = warp_access(measured.bytes, [&](int lane) {
      const int place = measured.places.at(lane);
      return place < 0 ? At{} : At{0, place * measured.bytes};
    });
    if (measured.is_store) access = as_store(access);
    EXPECT_EQ((passes<char, RowMajor<1, 512>>(access)), measured.wavefronts)
        << "pattern " << &measured - kMeasured.data();
  }
}

TEST(SmemBanks, ABroadcastLoadIsIdealAtHalfTheCostOfAStore) {
  using Square = RowMajor<32, 32>;
  for (const int bytes : {8, 16}) {
    const WarpAccess load = along_row(bytes, 0);
    EXPECT_EQ((passes<float, Square>(load)), bytes / 8);
    EXPECT_EQ((passes<float, Square>(as_store(load))), bytes / 4);
    EXPECT_TRUE((is_conflict_free<float, Square>(load)));
    EXPECT_TRUE((is_conflict_free<float, Square>(as_store(load))));
  }
}

TEST(SmemBanks, LanesOfMergedGroupsConflictAndHaveARemedy) {
  constexpr WarpAccess kPairs = warp_access(8, [](int lane) { return At{lane / 2, 0}; });
  EXPECT_EQ((passes<float, RowMajor<16, 4>>(kPairs)), 2);
  EXPECT_EQ(ideal_passes(kPairs), 1);
  EXPECT_FALSE((is_conflict_free<float, RowMajor<16, 4>>(kPairs)));
  EXPECT_EQ((cheapest_remedy<float, 16, 4>(kPairs).padding), 2);
  EXPECT_EQ((cheapest_remedy<float, 16, 4>(as_store(kPairs)).padding), 0);
}

TEST(SmemBanks, AnImpossibleAccessIsNeverCalledFree) {
  EXPECT_EQ((passes<float, RowMajor<16, 32>>(down_column(4))), kInvalidAccess);
  EXPECT_EQ((passes<float, RowMajor<32, 32>>(along_row(4, 2))), kInvalidAccess);
  EXPECT_EQ((passes<float, ColumnMajor<32, 32>>(along_row(8, 0))), kInvalidAccess);
  EXPECT_FALSE((is_conflict_free<float, RowMajor<32, 32>>(down_column(12))));
}

TEST(SmemBanks, TheCheapestRemedyRemovesEveryConflict) {
  constexpr Remedy kNone = cheapest_remedy<float, 32, 32>(along_row(4));
  EXPECT_TRUE(kNone.is_found && kNone.padding == 0 && kNone.swizzle_bytes == 0);

  constexpr Remedy kPad = cheapest_remedy<float, 32, 32>(along_row(4), down_column(4));
  EXPECT_EQ(kPad.padding, 1);
  EXPECT_EQ(kPad.extra_bytes, 31 * sizeof(float));
  using Fixed = Remedied<32, 32, kPad.padding, kPad.swizzle_bytes>;
  EXPECT_TRUE((is_conflict_free<float, Fixed>(down_column(4))));

  constexpr WarpAccess kRows = warp_access(16, [](int lane) { return At{lane / 8, lane % 8 * 8}; });
  constexpr Remedy kSwizzle = cheapest_remedy<short, 32, 64>(kRows, down_column(16));
  EXPECT_EQ(kSwizzle.swizzle_bytes, 128);
  EXPECT_EQ(kSwizzle.extra_bytes, 0U);
  using Twisted = Remedied<32, 64, kSwizzle.padding, kSwizzle.swizzle_bytes>;
  EXPECT_TRUE((is_conflict_free<short, Twisted>(down_column(16))));

  constexpr Remedy kHopeless = cheapest_remedy<float, 32, 32>(down_column(4), down_column(16));
  EXPECT_FALSE(kHopeless.is_found);
}

}  // namespace
}  // namespace memlane::smem
