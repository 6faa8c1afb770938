// Exit, the end of a thread, and fork.
#include <thread>

#include <memlane/device_memory.hpp>
#include <memlane/error.hpp>

#include "kit/process.hpp"
#include "kit/sanitizers.hpp"
#include "kit/throws.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

const Program kStaticBuffer("static_buffer", [] {
  static std::array<DeviceMemory, 2> buffers;
  const Device device = Device::best();
  buffers = {DeviceMemory(kSmallBlock, device),
             DeviceMemory(kLargeBlock, device, {.stream = Stream(device)})};
  for (const DeviceMemory& buffer : buffers) {
    queue_fill(buffer.stream(), buffer.data(), 1, buffer.size_bytes());
  }
  return 0;
});

const Program kThreadLocalBuffer("thread_local_buffer", [] {
  const auto work = [] {
    thread_local DeviceMemory made_first;
    const Device device = Device::best();
    const Stream mine = Stream::per_thread(device);
    made_first = DeviceMemory(kSmallBlock, device, {.stream = mine});
    queue_fill(mine, made_first.data(), 1, kSmallBlock);
    device.pool().deallocate(filled_block(device.pool(), mine, 2, kSmallBlock), mine);
  };
  std::thread(work).join();
  const bool freed = Device::best().pool().stats().live_bytes == 0;
  work();
  return freed ? 0 : 1;
});

class Exit : public BackendTest {
 protected:
  static void expect_clean(const Program& program, int runs) {
    const ScopedVariable choice("MEMLANE_DEVICE", to_string(device()).c_str());
    // A real driver takes most of a second to start.
    if (on_gpu() && !on_fake_driver()) runs = std::min(runs, 5);
    // The sanitizers start slowly too, and need less luck.
    if (kUnderAsan || kUnderTsan) runs = std::min(runs, 10);
    for (int run = 0; run < runs; ++run) ASSERT_TRUE(is_clean(program.run()));
  }
};

TEST_P(Exit, IsCleanWithABufferInAStaticThatWasMadeFirst) { expect_clean(kStaticBuffer, 50); }

TEST_P(Exit, IsCleanWithABufferInAThreadLocalThatWasMadeFirst) {
  expect_clean(kThreadLocalBuffer, 5);
}

MEMLANE_TEST_ON(Exit, every_backend());

using ForkedChild = Scenario;

TEST_P(ForkedChild, DropsWhatItInheritedAndLeavesTheParentsBytes) {
  const Device owner = device();
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    std::optional<Pool> pool = new_pool();
    std::optional<SortedStream> stream = new_stream();
    DeviceMemory buffer(bytes, owner, {.stream = *stream, .pool = pool});
    buffer.fill(std::byte{7});

    EXPECT_TRUE(is_clean(run_forked([&] {
      if (owner == Device::cpu()) {
        EXPECT_TRUE(holds(*stream, buffer.data(), 7, bytes));
        buffer.fill(std::byte{8});
        EXPECT_TRUE(holds(*stream, filled_block(*pool, *stream, 9, bytes), 9, bytes));
      } else {
        using Error = DeviceUnavailable;
        EXPECT_TRUE(throws<Error>([&] { buffer.fill(std::byte{8}); }, {"forked"}));
        std::vector<std::byte> pageable(bytes);
        EXPECT_TRUE(
            throws<Error>([&] { buffer.copy_from_host(pageable.data(), 0, bytes); }, {"forked"}));
        EXPECT_TRUE(throws<Error>([&] { return pool->allocate(bytes, *stream); }, {"forked"}));
        EXPECT_TRUE(throws<Error>([&] { return DeviceMemory(bytes, owner); }, {"forked"}));
      }
      buffer.reset();
      stream.reset();
      pool.reset();
      const DeviceMemory host(bytes, Device::cpu());
      host.fill(std::byte{6});
      EXPECT_TRUE(holds(host.stream(), host.data(), 6, bytes));
    })));

    EXPECT_TRUE(holds(*stream, buffer.data(), 7, bytes));
  }
}

MEMLANE_SCENARIO_IN(ForkedChild, every_setting());

}  // namespace
}  // namespace memlane::testing
