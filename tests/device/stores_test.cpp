#include "device/cpu/stores.hpp"

#include <algorithm>
#include <random>
#include <vector>

#include <gtest/gtest.h>

namespace memlane::detail {
namespace {

// Which kind a transfer uses depends on the processor, so each is tried here on any.
TEST(Stores, EachKindCopiesTheBytesAndNoOthers) {
  constexpr std::size_t kMost = 200'000;
  std::mt19937 random(3);
  std::vector<std::byte> from(kMost + 64);
  std::ranges::generate(from, [&] { return static_cast<std::byte>(random()); });
  for (const Stores stores : {Stores::cached, Stores::streaming, Stores::demoted}) {
    for (const std::size_t bytes : {0UL, 1UL, 1025UL, 65'535UL, 65'536UL, 65'537UL, kMost}) {
      const std::byte* source = from.data() + random() % 64;
      const std::size_t offset = 64 + random() % 64;
      std::vector<std::byte> to(bytes + 256, std::byte{7});
      std::vector<std::byte> expected = to;
      std::copy_n(source, bytes, expected.data() + offset);
      copy_bytes(to.data() + offset, source, bytes, stores);
      EXPECT_TRUE(to == expected) << bytes << " bytes, kind " << static_cast<int>(stores);
    }
  }
}

}  // namespace
}  // namespace memlane::detail
