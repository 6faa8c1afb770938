#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <random>

#include <memlane/smem.hpp>

#include "kit/throws.hpp"

namespace memlane::smem {
namespace {

using detail::Need;
using detail::Needs;
using detail::Packing;

template <int Count>
Needs<Count> random_needs(std::mt19937& random, Size largest, unsigned alignments) {
  Needs<Count> needs;
  const unsigned phase_sets = (1U << (1 + random() % 5)) - 1;
  for (Need& need : needs.of) {
    need = {random() % (largest + 1), Size{1} << random() % alignments,
            static_cast<unsigned>(1 + random() % phase_sets)};
  }
  return needs;
}

bool clash(const Need& first, Size first_offset, const Need& second, Size second_offset) {
  return (first.phases & second.phases) != 0 &&
         std::max(first_offset, second_offset) <
             std::min(first_offset + first.bytes, second_offset + second.bytes);
}

template <int Count>
void expect_sound(const Needs<Count>& needs, const Packing<Count>& packing) {
  ASSERT_GE(packing.bytes, packing.lower_bound);
  for (int at = 0; at < Count; ++at) {
    ASSERT_EQ(packing.offsets[at] % needs.of[at].alignment, 0U);
    ASSERT_LE(packing.offsets[at] + needs.of[at].bytes, packing.bytes);
    for (int other = 0; other < at; ++other) {
      ASSERT_FALSE(
          clash(needs.of[at], packing.offsets[at], needs.of[other], packing.offsets[other]));
    }
  }
}

/// Tries every aligned offset of every buffer.
template <int Count>
bool can_fit(const Needs<Count>& needs, Size bytes, std::array<Size, Count>& offsets, int at = 0) {
  if (at == Count) return true;
  const Need& need = needs.of[at];
  for (offsets[at] = 0; offsets[at] + need.bytes <= bytes; offsets[at] += need.alignment) {
    int other = 0;
    while (other < at && !clash(need, offsets[at], needs.of[other], offsets[other])) ++other;
    if (other == at && can_fit<Count>(needs, bytes, offsets, at + 1)) return true;
  }
  return false;
}

template <int Count>
void expect_optimal(int cases, Size largest) {
  std::mt19937 random(Count);
  for (int round = 0; round < cases; ++round) {
    const Needs<Count> needs = random_needs<Count>(random, largest, 4);
    const Packing<Count> packing = detail::pack(needs);
    ASSERT_NO_FATAL_FAILURE(expect_sound(needs, packing)) << round;
    ASSERT_TRUE(packing.is_optimal) << round;
    std::array<Size, Count> offsets{};
    ASSERT_TRUE(packing.bytes == 0 || !can_fit<Count>(needs, packing.bytes - 1, offsets)) << round;
  }
}

TEST(SmemPacking, SmallCasesMatchABruteForceOptimum) {
  expect_optimal<2>(200, 9);
  expect_optimal<4>(500, 9);
  expect_optimal<6>(300, 4);
}

TEST(SmemPacking, BuffersThatLiveTogetherNeverOverlap) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    const Needs<14> needs = random_needs<14>(random, 5000, 11);
    ASSERT_NO_FATAL_FAILURE(expect_sound(needs, detail::pack(needs))) << round;
    ASSERT_NO_FATAL_FAILURE(expect_sound(needs, detail::pack(needs, 0))) << round;
  }
}

enum class Step { load, finish };

template <int Stages>
struct Left : Buffer<TileArray<short, Swizzled<128, 64, 128>, Stages>, Step::load> {};
template <int Stages>
struct Barriers : Buffer<Array<std::uint64_t, Stages>> {};
struct Result : Buffer<Tile<float, Padded<64, 64, 1>>, Step::finish> {};
template <int Stages>
using Product = Plan<Barriers<Stages>, Left<Stages>, Result>;

TEST(SmemPlan, OverlaysPhasesAndPrintsATable) {
  EXPECT_EQ(to_string(Product<2>{}),
            "buffer    offset  bytes  alignment  phases\n"
            "Barriers   32768     16          8  all\n"
            "Left           0  32768       1024  0\n"
            "Result         0  16636        128  1\n"
            "packed 32784, lower bound 32784, launch size 33792 bytes\n");
  EXPECT_EQ((AlignedPlan<1024, Barriers<2>, Left<2>, Result>::size_bytes), 32784U);
}

TEST(SmemPlan, ItsSizeIsEnoughWhereverTheBaseLies) {
  using Two = Product<2>;
  alignas(1024) static std::array<char, Two::size_bytes + 1024> memory;
  for (Size lead = 0; lead < 1024; lead += 16) {
    const auto opened = Two::open(&memory.at(lead), Two::size_bytes);
    const auto left = opened.phase<Step::load>().get<Left<2>>();
    const auto barriers = opened.get<Barriers<2>>();
    ASSERT_EQ(static_cast<void*>(left.data()), &memory.at(lead == 0 ? 0 : 1024));
    ASSERT_EQ(static_cast<void*>(opened.phase<Step::finish>().get<Result>().data()), left.data());
    ASSERT_EQ(barriers.data(), opened.phase<Step::finish>().get<Barriers<2>>().data());
    ASSERT_LE(static_cast<void*>(barriers.data() + 2), memory.data() + lead + Two::size_bytes);
  }
  EXPECT_TRUE(testing::throws<std::out_of_range>(
      [] { Two::open(memory.data(), Two::size_bytes - 1); }, {"33792", "33791"}));
}

template <int Sm, int Blocks, int Stages>
constexpr bool kIsMost = Product<3>::most_stages<Left<3>, Barriers<3>>(Sm, Blocks) ==
                         Stages&& Product<Stages>::blocks_per_sm(
                             Sm) >= Blocks&& Product<Stages + 1>::blocks_per_sm(Sm) < Blocks;

TEST(SmemPlan, CountsTheStagesThatFit) {
  EXPECT_TRUE((kIsMost<75, 1, 3>));
  EXPECT_TRUE((kIsMost<86, 2, 2>));
  EXPECT_TRUE((kIsMost<90, 1, 14>));
  EXPECT_EQ(Product<3>::most_stages<Left<3>>(90, 1, {.static_bytes = 3000}), 13);
  EXPECT_EQ(Product<3>::most_stages<Left<3>>(75, 4), 0);
  EXPECT_EQ(Product<3>::most_stages<Left<3>>(12), 0);
}

/// Odd sizes in overlapping phases, for which the search runs to the end of its budget.
template <int Index>
struct Awkward : Buffer<Array<char, 1001 + 37 * Index, Size{16} << Index % 4>, Index % 16,
                        (Index * 3 + 1) % 16> {};
template <int... Indices>
Plan<Awkward<Indices>...> awkward_plan(std::integer_sequence<int, Indices...>);

TEST(SmemPlan, ALongSearchStaysWithinWhatTheCompilerEvaluates) {
  using Large = decltype(awkward_plan(std::make_integer_sequence<int, 40>()));
  EXPECT_FALSE(Large::is_optimal);
  EXPECT_GE(Large::packed_bytes, Large::lower_bound_bytes);
}

}  // namespace
}  // namespace memlane::smem
