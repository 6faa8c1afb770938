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
