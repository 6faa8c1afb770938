// Who holds memory: scopes, errors, and the segments that PyTorch's viewers are shown.
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include <memlane/detail/framework.hpp>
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

TEST(SegmentStory, CoversEveryBlockAtEveryMomentAndAddsUpToWhatIsReserved) {
  namespace framework = detail::framework;
  constexpr std::size_t kSlot = 8 * framework::kGrain;
  constexpr std::size_t kReserved = 24 * kSlot;
  std::mt19937 random(5);
  std::map<std::size_t, framework::BlockInfo> slots;
  std::vector<framework::BlockEvent> events;
  for (int step = 0; step != 400; ++step) {
    const std::size_t slot = 1 + random() % 32;
    if (const auto old = slots.extract(slot)) {
      events.push_back({false, old.mapped()});
    } else {
      const std::size_t size = (1 + random() % 4) * framework::kGrain;
      slots[slot] = {slot * kSlot + random() % 4 * framework::kGrain, size, size - 1, nullptr, {}};
      events.push_back({true, slots[slot], kReserved / (step < 200 ? 1 : 2)});
    }
  }
  events.erase(events.begin(), events.begin() + 50);  // A history is bounded.
  std::vector<framework::BlockInfo> live;
  std::map<std::uintptr_t, std::size_t> blocks;
  for (const auto& [slot, block] : slots) blocks[live.emplace_back(block).address] = block.size;
  const framework::SegmentStory story = framework::tell_segments(events, live, kReserved);

  // Like the viewers, this undoes the history from its end.
  std::map<std::uintptr_t, std::size_t> segments;
  std::size_t total = 0;
  for (const auto& segment : story.segments) total += segments[segment.address] = segment.size;
  EXPECT_EQ(total, kReserved);
  auto event = story.events.rbegin();
  for (std::size_t position = events.size() + 1; position-- != 0;) {
    if (position != events.size()) {
      const auto& [is_allocation, block, reserved] = events[position];
      EXPECT_TRUE(total <= reserved || !is_allocation);
      if (blocks.erase(block.address) == 0) blocks[block.address] = block.size;
    }
    for (; event != story.events.rend() && event->position == position; ++event) {
      const framework::SegmentInfo& segment = event->segment;
      ASSERT_EQ(segments.erase(segment.address), event->is_new ? 1U : 0U);
      if (!event->is_new) segments[segment.address] = segment.size;
      total += event->is_new ? 0 - segment.size : segment.size;
      for (const auto& [address, size] : blocks) ASSERT_EQ(segments.at(address), size);
    }
  }
}

}  // namespace
}  // namespace memlane::testing
