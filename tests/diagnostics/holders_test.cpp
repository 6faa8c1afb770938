// Who holds memory: scopes and errors.
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include <memlane/memlane.hpp>

#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

class FailedRequests : public BackendTest {};

TEST_P(FailedRequests, NamesALargestRequestThatSucceeds) {
  for (const bool move_pages : {true, false}) {
    const Pool pool(device(), {.limit = 64 * kMiB, .move_pages = move_pages});
    std::mt19937 random(3);
    std::vector<void*> blocks(12);
    for (int round = 0; round != 40; ++round) {
      void*& block = blocks[random() % blocks.size()];
      pool.deallocate(std::exchange(block, nullptr));
      try {
        block = pool.allocate(random() % (round % 4 == 0 ? kMiB : 24 * kMiB));
      } catch (const OutOfMemory& error) {
        const std::size_t largest = error.figures().largest_request_bytes;
        if (largest != 0) pool.deallocate(pool.allocate(largest));
        EXPECT_LT(largest, error.figures().requested_bytes);
      }
    }
    EXPECT_GT(pool.stats().failed_allocations, 3U);
  }
}

MEMLANE_TEST_ON(FailedRequests, every_backend());

TEST(Scopes, CanBeTakenToAnotherThread) {
  const Pool pool(Device::cpu());
  const SavedScope none = Scope::save();
  const SavedScope saved = [] {
    const Scope outer("model");
    const Scope inner("weights");
    return Scope::save();
  }();
  std::jthread([&] {
    std::optional<Scope> own(std::in_place, "worker");
    std::optional<Scope> taken(std::in_place, saved);
    const Scope part("part");
    static_cast<void>(pool.allocate(4 * kMiB));
    own.reset();
    EXPECT_EQ(Scope::current(), "model/weights/part");
    {
      const Scope outside(none);
      EXPECT_EQ(Scope::current(), "");
    }
    taken.reset();
    EXPECT_EQ(Scope::current(), "part");
  }).join();
  EXPECT_EQ(pool.snapshot().at(0).scope, "model/weights/part");
  EXPECT_EQ(pool.pause({.tag = "weights"}), 4 * kMiB);
  pool.resume("weights");
}

TEST(Scopes, NestAndMayEndOutOfOrder) {
  std::optional<Scope> first(std::in_place, "a");
  std::optional<Scope> second(std::in_place, "b");
  EXPECT_EQ(Scope::current(), "a/b");
  std::jthread([] { EXPECT_EQ(Scope::current(), ""); }).join();
  first.reset();
  EXPECT_EQ(Scope::current(), "b");
  second.reset();
  EXPECT_EQ(Scope::current(), "");
}

}  // namespace
}  // namespace memlane::testing
