// Buffers at the exit of a process, and in a forked child.
#include "kit/process.hpp"
#include "memory/buffer_checks.hpp"

namespace memlane::testing {
namespace {

const Program kStaticBuffers("static_buffers", [] {
  static std::vector<MemoryView> kept;  // Made before the library's first use.
  for (const Endpoint& place : every_place()) {
    const BufferOptions options = {.kind = place.kind, .stream = Stream(place.device)};
    kept.emplace_back(buffer_of(Bytes(100, 1), place.device, options));
  }
  return 0;
});

TEST(BufferLife, StaticsAreFreedSilentlyAtExit) {
  const Outcome outcome = kStaticBuffers.run();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output, "");
}

class BufferFork : public BackendTest {};
MEMLANE_TEST_ON(BufferFork, every_backend());

TEST_P(BufferFork, ChildUsesCpuBuffersAndMayDropGpuBuffers) {
  const Bytes bytes = random_bytes(5000, 1);
  DeviceMemory buffer = buffer_of(bytes, device(), {.name = "x", .stream = Stream(device())});
  const Outcome child = run_forked([&] {
    if (on_gpu()) {
      EXPECT_TRUE(
          fails_with<DeviceUnavailable>([&] { buffer.fill(std::byte{0}); }, {"fill", "forked"}));
    } else {
      EXPECT_TRUE(contains(buffer.copy(), bytes));
      buffer.fill(std::byte{0});
    }
    EXPECT_EQ(buffer.name(), "x");
    buffer.reset();
  });
  EXPECT_EQ(child.status, 0);
  EXPECT_EQ(child.output, "");
  EXPECT_TRUE(contains(buffer, bytes));
}

}  // namespace
}  // namespace memlane::testing
