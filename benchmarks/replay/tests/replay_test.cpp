#include "replay/allocators/built_in.hpp"
#include "replay/measure/limits.hpp"
#include "replay/measure/replayer.hpp"
#include "replay/measure/tags.hpp"
#include "replay/measure/timing.hpp"
#include "replay/measure/verify.hpp"
#include "replay/tests/faulty_allocators.hpp"
#include "replay/tests/samples.hpp"

namespace memlane::bench {
namespace {

const std::string kTwoBlocks = kHeader + "alloc,1,1048576,0\nalloc,2,1048576,0\nfree,1,,0\n";
const std::string kOneLargeBlock = kHeader + "alloc,1,400000000,0\n";

template <class Concrete>
AllocatorLibrary library_of() {
  return {"", create_allocator<Concrete>};
}

/// A trace on a device, with two warm passes.
struct Rig {
  explicit Rig(const std::string& text, const Device& device = Device::cpu())
      : trace(parse_trace(text, "sample.csv")),
        streams(make_streams(device, trace.streams)),
        setup{device, streams} {}

  Verification verify(const AllocatorLibrary& library) {
    Progress progress;
    return verify_replay(library, setup, FreeOrder::freeing_stream, passes, progress);
  }

  std::string fault_of(const AllocatorLibrary& library) {
    return message_of<ReplayFailure>([&] { return verify(library); });
  }

  Trace trace;
  std::vector<Stream> streams;
  AllocatorSetup setup;
  Passes passes{trace, 2, 1};
};

TEST(Tags, CoverBothEndsAndStayInside) {
  for (const std::size_t bytes : {1, 7, 8, 9, 64, 65, 201}) {
    alignas(64) std::array<unsigned char, 256> memory{};
    const TaggedBlock block{memory.data() + 16, bytes, 64, ~std::uint64_t{0}};
    for (std::size_t place = 0; place < block.places(); ++place) block.write(block.offset(place));
    for (std::size_t at = 0; at < memory.size(); ++at) {
      if (at < 16 || at >= 16 + bytes) {
        EXPECT_EQ(memory[at], 0) << at;
      } else if (at == 16 || at == 15 + bytes || at % 64 == 0) {
        EXPECT_EQ(memory[at], 255) << at;
      }
    }
    EXPECT_TRUE(block.is_intact(block.offset(1)));
    block.data[bytes - 1] = 0;
    EXPECT_FALSE(block.is_intact(block.offset(1)));
  }
}

TEST(Verify, PassesThePoolWithAndWithoutALimit) {
  for (const Device& device : Device::all()) {
    Rig rig(generate_trace(1500), device);
    EXPECT_GT(rig.verify(memlane_library()).tags_checked, 1500) << device;
    rig.setup.limit = tight_limit(rig.passes.peak_live());
    EXPECT_LE(rig.verify(memlane_library()).peak_reserved, rig.setup.limit) << device;
  }
}

TEST(Verify, FindsOverlappingBlocksByAddressAndByTag) {
  for (const Device& device : Device::all()) {
    const std::string fault = Rig(kTwoBlocks, device).fault_of(library_of<OverlappingAllocator>());
    EXPECT_CONTAINS(fault, "sample, pass 0, event 2 (line 3, alloc): the block overlaps");
    EXPECT_CONTAINS(fault, "sample, pass 0, event 3 (line 4, free): bad tag");
  }
}

TEST(Verify, FindsPagesThatAreMappedTwice) {
  const std::string fault = Rig(kTwoBlocks).fault_of(library_of<AliasingAllocator>());
  EXPECT_TRUE(fault.starts_with("sample, pass 0, event 3 (line 4, free): bad tag")) << fault;
}

TEST(Verify, FindsReuseUnderPendingWork) {
  Rig rig(kHeader + "alloc,1,64,0\nalloc,2,0,0\nfree,1,,0\nalloc,3,64,1\nalloc,4,0,1\n");
  const std::string fault = rig.fault_of(library_of<HastyAllocator>());
  EXPECT_TRUE(fault.starts_with("sample, pass 0, event 3 (line 4, free): bad tag")) << fault;
}

TEST(Verify, NamesTheEventThatRanOutOfMemory) {
  Rig rig(kTwoBlocks + "alloc,3,400000000,0\n");
  rig.setup.limit = std::size_t{64} << 20;
  EXPECT_CONTAINS(rig.fault_of(memlane_library()), "event 4 (line 5, alloc): no memory for");
}

TEST(Limits, SearchFindsAKnownAnswer) {
  Rig rig(kTwoBlocks);
  EXPECT_EQ(find_least_limit(library_of<WastefulAllocator>(), rig.setup, rig.passes), 1.5);
}

TEST(Timing, TakesBothPeaksOverAllPasses) {
  Rig rig(kOneLargeBlock);
  rig.passes = Passes(rig.trace, 20, 1);
  const Timing timing = time_replay(library_of<WastefulAllocator>(), rig.setup, rig.passes);
  EXPECT_GT(timing.peak_live, 400000000);
  EXPECT_EQ(timing.peak_reserved, timing.peak_live * 3 / 2);
}

TEST(Timing, ChecksReservedAgainstTheSystem) {
  Rig rig(kOneLargeBlock);
  EXPECT_TRUE(time_replay(memlane_library(), rig.setup, rig.passes).check.agrees());
  EXPECT_FALSE(time_replay(library_of<WastefulAllocator>(), rig.setup, rig.passes).check.agrees());
}

}  // namespace
}  // namespace memlane::bench
