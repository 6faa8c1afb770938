#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include <memlane/smem.hpp>

#include "kit/throws.hpp"

namespace memlane::smem {
namespace {

using Manager = SharedMemoryManager<>;
using testing::throws;

static_assert(std::is_trivially_destructible_v<Manager>);
static_assert(sizeof(Manager::TileArray<float, RowMajor<4, 4>, 3>) == sizeof(void*));
static_assert(Manager::Array<int, 3>::storage_bytes == 12);
static_assert(Manager::TileArray<char, RowMajor<3, 3>, 4>::storage_bytes == 3 * 128 + 9);

alignas(1024) std::array<char, 16384> buffer;

Size address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

TEST(SmemManager, AlignsAtRealAddressesAndItsSizeCoversThePadding) {
  using Small = Padded<3, 5, 1>;
  using Wide = Swizzled<9, 64, 128>;
  constexpr Size kBytes =
      Manager::bytes_for<Manager::Array<char, 3>, Manager::TileArray<float, Small, 3>,
                         Manager::TileArray<short, Wide, 2>, Manager::Array<double, 2>>();
  Size most = 0;
  for (Size lead = 0; lead < 1024; lead += 8) {
    buffer.fill(0);
    Manager manager(&buffer.at(lead), kBytes);
    const auto flags = manager.array<char, 3>();
    const auto small = manager.tile_array<float, Small, 3>();
    const auto wide = manager.tile_array<short, Wide, 2>();
    const auto sums = manager.array<double, 2>();
    ASSERT_EQ(manager.base(), flags.data());
    for (int stage = 0; stage < 3; ++stage) ASSERT_EQ(address(small[stage].data()) % 128, 0U);
    for (int stage = 0; stage < 2; ++stage) ASSERT_EQ(address(wide[stage].data()) % 1024, 0U);
    ASSERT_EQ(address(sums.data() + 2), address(manager.base()) + manager.offset());

    // Each gets its own bytes.
    flags[2] = 1;
    for (int at = 0; at < 45; ++at) small[at / 15](at / 5 % 3, at % 5) = static_cast<float>(at);
    for (int at = 0; at < 1152; ++at) wide[at / 576](at / 64 % 9, at % 64) = static_cast<short>(at);
    sums[0] = -1;
    ASSERT_EQ(flags[2], 1);
    for (int at = 0; at < 45; ++at) ASSERT_EQ(small[at / 15](at / 5 % 3, at % 5), at);
    for (int at = 0; at < 1152; ++at) ASSERT_EQ(wide[at / 576](at / 64 % 9, at % 64), at);
    most = std::max(most, manager.offset());
  }
  EXPECT_EQ(most, kBytes);
}

TEST(SmemManager, AnAlignedBaseNeedsNoSlack) {
  using Aligned = SharedMemoryManager<16, 1024>;
  EXPECT_EQ((Aligned::bytes_for<Aligned::Tile<char, Swizzled<8, 128, 128>>,
                                Aligned::Tile<char, RowMajor<1, 5>>,
                                Aligned::Tile<char, RowMajor<1, 5>>>()),
            1024U + 16 + 5);
  EXPECT_TRUE(throws<std::out_of_range>([] { Aligned(&buffer[8], 100).offset(); }, {"8", "1024"}));
}

TEST(SmemManager, TakesArraysOfRunTimeLength) {
  Manager manager(buffer.data(),
                  Manager::bytes_for<Array<char, 1>>() + Manager::bytes_for_array<double>(5));
  manager.array<char, 1>()[0] = 1;
  const Span<double> values = manager.array<double>(5);
  EXPECT_EQ(values.size(), 5);
  EXPECT_EQ(static_cast<void*>(&values[4]), &buffer[40]);
  EXPECT_EQ(manager.array<char>(0).size(), 0);
  EXPECT_EQ(manager.offset(), 48U);
}

TEST(SmemManager, AScopeGivesItsMemoryBack) {
  Manager manager(buffer.data(), buffer.size());
  manager.array<int, 3>()[0] = 1;
  const void* inside = nullptr;
  {
    const auto scope = manager.scope();
    inside = manager.tile<float, RowMajor<8, 8>>().data();
    EXPECT_EQ(manager.offset(), 128U + 256);
  }
  EXPECT_EQ(manager.offset(), 12U);
  EXPECT_EQ((manager.tile<int, ColumnMajor<2, 2>>().data()), inside);
}

TEST(SmemManager, OnTheHostRefusesWhatDoesNotFitAndStaysAsItWas) {
  Manager manager(buffer.data(), 200);
  manager.array<int, 3>()[0] = 1;
  EXPECT_TRUE(throws<std::out_of_range>([&] { manager.tile<float, RowMajor<5, 5>>(); },
                                        {"228 bytes", "200"}));
  EXPECT_TRUE(throws<std::out_of_range>([&] { manager.array<int>(-1); }, {"-1 elements"}));
  EXPECT_EQ(manager.offset(), 12U);
}

}  // namespace
}  // namespace memlane::smem
