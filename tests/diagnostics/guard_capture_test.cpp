// Guard mode's frees, while another thread captures graphs on their stream.
#include <thread>

#include <memlane/pool.hpp>

#include "device/access.hpp"
#include "kit/graph.hpp"
#include "kit/rig.hpp"
#include "pool/debug/guarded_blocks.hpp"

namespace memlane::testing {
namespace {

using GuardBesideCaptures = FakeDriverTest;

TEST_F(GuardBesideCaptures, RuinsNoneAndGivesEveryBlockBack) {
  using detail::GuardedBlocks;
  constexpr std::size_t kBlocks = 400;
  constexpr std::size_t kRegionBytes = 4 * GuardedBlocks::kRedZone;
  const Device device = Device::cuda(0);
  const ForeignStream foreign(device);
  const Pool pool(device);
  void* memory = pool.allocate(kBlocks * kRegionBytes);
  for (const bool is_kept : {true, false}) {
    const Stream stream =
        Stream::borrow(device, foreign.handle(), is_kept ? foreign.owner() : nullptr);
    std::size_t returned = 0;
    GuardedBlocks guarded(detail::Access::backend(device), MemoryKind::device, "the test",
                          [&](const detail::GuardedRegion& /*region*/) { ++returned; });
    {
      const std::jthread capturing([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          Graph graph(stream, CaptureMode::thread_local_only);
          std::this_thread::yield();
          ASSERT_TRUE(graph.end());
          graph.launch(stream);
        }
      });
      for (std::size_t index = 0; index != kBlocks; ++index) {
        const auto region = reinterpret_cast<detail::Address>(memory) + index * kRegionBytes;
        const detail::Address block = region + GuardedBlocks::kRedZone;
        guarded.admit({block, GuardedBlocks::kRedZone}, {{region, kRegionBytes}, nullptr}, {});
        if (index % 2 == 0) guarded.record_use(block, detail::Access::backend(device), stream);
        guarded.release(block, stream);
      }
    }
    EXPECT_TRUE(eventually([&] {
      guarded.drain(true);
      return returned == kBlocks;
    }));
    EXPECT_TRUE(guarded.take_faults().empty());
  }
  pool.deallocate(memory);
}

}  // namespace
}  // namespace memlane::testing
