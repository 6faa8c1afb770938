// Streams, buffers and pins, while each host allocation, system call and driver call fails in turn.
#include <atomic>

#include "memory/buffer_checks.hpp"
#include "transfer/fault_checks.hpp"

namespace memlane::testing {
namespace {

/// Too long for a string to hold without allocating.
constexpr const char* kLongName = "the weights of the first layer";

class BufferFaults : public BackendTest {};
MEMLANE_TEST_ON(BufferFaults, every_backend());

TEST_P(BufferFaults, StreamsAndEventsKeepTheirOrder) {
  expect_recovery(device(), [&](Trial& trial) {
    const auto steps = std::make_shared<std::atomic<int>>(0);
    const bool succeeded = trial.attempt([&] {
      const Stream first(device());
      const Stream second(Device::cpu());
      first.enqueue([steps] { *steps += 1; });
      second.wait(Stream::borrow(device(), first.native(), steps).record());
      second.enqueue([steps] { EXPECT_EQ(steps->fetch_add(1), 1); });
      second.synchronize();
    });
    EXPECT_TRUE(eventually([&] {
      device().default_stream().synchronize();
      return steps.use_count() == 1;
    }));
    EXPECT_TRUE(*steps == 2 || !succeeded);
  });
}

TEST_P(BufferFaults, ABufferKeepsItsBytesWhateverFails) {
  const Bytes bytes = random_bytes(600, 1);
  expect_recovery(device(), [&](Trial& trial) {
    DeviceMemory buffer = buffer_of(bytes, device(), {});
    const Stream stream(device());
    const Pool pinned_pool(device(), {.kind = MemoryKind::pinned});
    const auto use = [&] {
      buffer.set_name(kLongName);
      buffer.set_stream(stream);
      Tensor<float, 2> tensor(buffer.copy(), {10, 15});
      const AnyTensor any = AnyTensor(std::move(tensor)).copy();
      const DeviceMemory pinned(600, device(), {.name = kLongName, .pool = pinned_pool});
      any.memory().copy_into(MemoryView::borrow(pinned.data(), 600, Device::cpu()));
      buffer.copy_from(pinned, 0, 0, 600);
      buffer = std::move(buffer).move_to(Device::cpu());
      buffer = std::move(buffer).move_to(device());
    };
    if (!trial.attempt(use)) {
      EXPECT_TRUE(contains(buffer, bytes));
      buffer = std::move(buffer).move_to(device());
      use();
    }
    EXPECT_TRUE(contains(buffer, bytes));
    EXPECT_EQ(buffer.name(), kLongName);
    EXPECT_EQ(pinned_pool.stats().live_blocks, 0U);
  });
}

TEST_P(BufferFaults, AGrowableBufferKeepsItsSizeAndBytes) {
  const Bytes bytes = random_bytes(100, 2);
  expect_recovery(device(), [&](Trial& trial) {
    const Pool pool(device());
    GrowableMemory memory(100, device(), {.max_bytes = 8 * kMiB, .pool = pool});
    memory.view().copy_from_host(bytes);
    std::size_t size = 100;
    const auto use = [&] {
      const GrowableMemory other(1, device(), {.name = kLongName, .max_bytes = kMiB, .pool = pool});
      for (const std::size_t next : {2 * kMiB + 1, std::size_t{101}}) {
        memory.resize(next);
        size = next;
        memory.view(size - 1, 1).fill(std::byte{1});
      }
    };
    if (!trial.attempt(use)) {
      EXPECT_EQ(memory.size_bytes(), size);
      use();
    }
    EXPECT_TRUE(contains(memory.view(0, 100), bytes));
    EXPECT_TRUE(contains(memory.view(100, 1), {1}));
    EXPECT_EQ(pool.stats().live_blocks, 1U);
  });
}

TEST_P(BufferFaults, APinThatFailsHoldsNothing) {
  if (!on_gpu()) GTEST_SKIP() << "the cpu pins nothing";
  const Bytes bytes = random_bytes(8 * kKiB, 3);
  expect_recovery(device(), [&](Trial& trial) {
    const Pool pool(Device::cpu());
    const DeviceMemory host = buffer_of(bytes, Device::cpu(), {.pool = pool});
    const DeviceMemory remote(bytes.size(), device());
    const auto use = [&] {
      const ScopedPin pin(host.data(), bytes.size(), device());
      EXPECT_TRUE(pin);
      host.copy_into(remote);
    };
    if (!trial.attempt(use)) use();
    EXPECT_TRUE(contains(remote, bytes));
    EXPECT_NO_THROW(pool.pause());
    pool.resume();
  });
}

}  // namespace
}  // namespace memlane::testing
