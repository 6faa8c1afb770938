// Pausing and resuming.
#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <random>
#include <thread>

#include <memlane/memlane.hpp>

#include "kit/graph.hpp"
#include "kit/throws.hpp"
#include "pool/paused_addresses.hpp"
#include "pool/transfer_calls.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

class Pausing : public BackendTest {};
class PausingGraphs : public BackendTest {};

DeviceMemory tagged(const Pool& pool, const char* tag, std::uint8_t value, std::size_t bytes) {
  const Scope scope(tag);
  DeviceMemory buffer(bytes, pool.device(), {.pool = pool});
  buffer.fill_async(std::byte{value});
  return buffer;
}

::testing::AssertionResult is_all(const MemoryView& memory, std::uint8_t value) {
  return holds(memory.stream(), memory.data(), value, memory.size_bytes());
}

TEST_P(Pausing, TakesOneTagsPagesAndGivesTheSameBytesBack) {
  const Pool pool(device());
  const Scope outer("engine");
  const DeviceMemory weights = tagged(pool, "weights", 1, 7 * kMiB);
  const DeviceMemory neighbour = tagged(pool, "weights2", 2, 3 * kMiB);
  EXPECT_EQ(pool.pause({"weights"}), 6 * kMiB);
  EXPECT_EQ(pool.stats().reserved_bytes, 4 * kMiB);
  EXPECT_TRUE(pool.is_paused("weights"));
  EXPECT_TRUE(is_all(neighbour, 2));

  std::uint8_t byte = 0;
  EXPECT_TRUE(throws<std::logic_error>([&] { weights.fill(std::byte{0}); }, {"is paused"}));
  EXPECT_TRUE(throws<std::logic_error>(
      [&] { raw::memcpy_async(&byte, weights.data(), 1, weights.stream()); }, {"is paused"}));
  EXPECT_TRUE(throws<std::logic_error>([&] { return pool.pause({"weights"}); }, {"already"}));
  EXPECT_TRUE(throws<std::logic_error>([&] { pool.resume(); }, {"not paused", "'weights'"}));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return pool.pause({"weigh"}); }, {"'weigh'"}));

  EXPECT_EQ(pool.pause({"engine/weights2", false}), 2 * kMiB);
  pool.resume("weights");
  pool.resume("engine/weights2");
  EXPECT_TRUE(is_all(weights, 1));
  EXPECT_EQ(pool.stats().paused_bytes, 0U);
}

TEST_P(Pausing, AWholePoolLeavesNothingReserved) {
  const Pool pool(device());
  const DeviceMemory small = tagged(pool, "a", 1, kKiB);
  const DeviceMemory large = tagged(pool, "b", 2, 3 * kMiB);
  GrowableMemory cache(3 * kMiB, device(), {.pool = pool});
  cache.view().fill_async(std::byte{3}, {.stream = Stream(device())});
  pool.pause();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  EXPECT_TRUE(throws<std::logic_error>([&] { cache.resize(8 * kMiB); }, {"is paused"}));
  const DeviceMemory later = tagged(pool, "a", 4, kKiB);
  pool.resume();
  EXPECT_TRUE(is_all(small, 1) && is_all(large, 2) && is_all(cache.view(), 3) && is_all(later, 4));
  pool.pause();  // A pool may end so.
}

TEST_P(Pausing, AResumeThatLacksMemoryCanBeRetriedAndSkipsWhatWasFreed) {
  const Pool pool(device(), {.limit = 12 * kMiB});
  const DeviceMemory kept = tagged(pool, "engine", 1, 6 * kMiB);
  DeviceMemory freed = tagged(pool, "engine", 2, 6 * kMiB);
  pool.pause({"engine"});
  DeviceMemory trainer = tagged(pool, "trainer", 3, 10 * kMiB);
  EXPECT_TRUE(throws<OutOfMemory>([&] { pool.resume("engine"); }, {"'engine'", "limit"}));
  EXPECT_EQ(pool.stats().paused_bytes, 12 * kMiB);
  trainer.reset();
  trainer = tagged(pool, "trainer", 4, 6 * kMiB);
  freed.reset();
  pool.resume("engine");
  EXPECT_TRUE(is_all(kept, 1) && is_all(trainer, 4));
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 12 * kMiB);
}

TEST_P(Pausing, RefusesSharedMemoryAndPoolsWithoutPages) {
  const Pool pool(device());
  const DeviceMemory buffer = tagged(pool, "a", 1, 4 * kMiB);
  auto shared = detail::forbid_pausing(buffer.data<std::byte>() + kMiB, 1);
  EXPECT_TRUE(throws<std::logic_error>([&] { return pool.pause(); }, {"another process"}));
  EXPECT_TRUE(is_all(buffer, 1));
  shared.reset();
  EXPECT_EQ(pool.pause(), 4 * kMiB);
  EXPECT_TRUE(throws<std::logic_error>([&] { return detail::forbid_pausing(buffer.data(), 1); }));
  EXPECT_TRUE(
      throws<std::logic_error>([&] { return Pool(device(), {.move_pages = false}).pause(); }));
}

TEST_P(Pausing, AnotherThreadsTransferEndsFirstOrIsRefused) {
  const Pool pool(device());
  const DeviceMemory buffer = tagged(pool, "weights", 0, 4 * kMiB);
  std::vector<std::uint8_t> host(buffer.size_bytes());
  const std::array<std::function<void()>, 4> writes{
      [&] { buffer.copy_from_host(host.data(), 0, host.size()); },
      [&] { buffer.copy_from_host_async(host.data(), 0, host.size()).wait(); },
      [&] { raw::memcpy(buffer.data(), host.data(), host.size()); },
      [&] {
        raw::memcpy_batch(std::array{raw::Copy{buffer.data(), host.data(), host.size()}});
      }};
  for (std::size_t round = 0; round != 2 * writes.size(); ++round) {
    buffer.fill(std::byte{0});
    std::atomic<std::uint8_t> written{0};
    std::jthread writer([&] {
      for (std::uint8_t value = 1;; value = value % 255 + 1) {
        std::memset(host.data(), value, host.size());
        try {
          writes[round % writes.size()]();
        } catch (const std::logic_error&) {
          return;
        }
        written = value;
      }
    });
    EXPECT_TRUE(eventually([&] { return written != 0; }));
    pool.pause({"weights"});
    writer.join();
    pool.resume("weights");
    EXPECT_TRUE(is_all(buffer, written)) << "round " << round;
  }
}

TEST_P(Pausing, WaitsForACallThatHasPassedItsCheckAndLetsItResumeAnotherTag) {
  const Pool pool(device());
  const DeviceMemory other = tagged(pool, "other", 1, 4 * kMiB);
  const DeviceMemory buffer = tagged(pool, "weights", 2, 4 * kMiB);
  pool.pause({"other"});
  std::jthread pauser;
  {
    const detail::TransferCall under_way;
    EXPECT_TRUE(throws<std::logic_error>([&] { return pool.pause({"weights"}); }, {"itself"}));
    pauser = std::jthread([&] { pool.pause({"weights"}); });
    const auto address = reinterpret_cast<detail::Address>(buffer.data());
    EXPECT_TRUE(eventually([&] { return detail::is_paused({address, address + 1}); }));
    pool.resume("other");
    EXPECT_TRUE(throws<std::logic_error>([&] { pool.resume("weights"); }, {"still being paused"}));
    EXPECT_EQ(pool.stats().paused_bytes, 0U);
    queue_fill(buffer.stream(), buffer.data(), 3, buffer.size_bytes());
  }
  pauser.join();
  EXPECT_EQ(pool.stats().paused_bytes, 4 * kMiB);
  pool.resume("weights");
  EXPECT_TRUE(is_all(other, 1) && is_all(buffer, 3));
}

TEST_P(Pausing, AResumeWaitsForAPauseThatIsUnderWay) {
  const Pool pool(device());
  const DeviceMemory buffer = tagged(pool, "weights", 2, 4 * kMiB);
  std::jthread pauser;
  std::jthread resumer;
  {
    const detail::TransferCall under_way;
    pauser = std::jthread([&] { pool.pause({"weights"}); });
    EXPECT_TRUE(eventually([&] { return pool.is_paused("weights"); }));
    resumer = std::jthread([&] { EXPECT_NO_THROW(pool.resume("weights")); });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Time for a wrong refusal.
  }
  resumer.join();
  ASSERT_FALSE(pool.is_paused("weights"));
  EXPECT_TRUE(is_all(buffer, 2));
}

TEST(PausingTheHost, AResumeThatWaitsForAStreamLetsItsWorkResumeAnotherTag) {
  const Pool pool(Device::cpu());
  const DeviceMemory first = tagged(pool, "first", 1, 4 * kMiB);
  const DeviceMemory second = tagged(pool, "second", 2, 4 * kMiB);
  pool.pause({"first"});
  pool.pause({"second"});
  const Stream stream(Device::cpu());
  void* block = pool.allocate(4 * kMiB, stream);
  stream.enqueue([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    pool.resume("first");
  });
  pool.deallocate(block, stream);
  pool.resume("second");
  stream.synchronize();
  EXPECT_TRUE(is_all(first, 1) && is_all(second, 2));
}

TEST(PausingTheHost, ItsMemoryIsRefusedAsAHostPointerToo) {
  const Pool pool(Device::cpu());
  const DeviceMemory paused = tagged(pool, "weights", 1, 4 * kMiB);
  const DeviceMemory other(64, Device::cpu());
  const StridedView rows(other, 1, {{8, 8}});
  pool.pause();
  EXPECT_TRUE(
      throws<std::logic_error>([&] { other.copy_from_host(paused.data(), 0, 64); }, {"paused"}));
  EXPECT_TRUE(throws<std::logic_error>([&] { rows.copy_to_host(paused.data()); }, {"paused"}));
  pool.resume();
}

TEST_P(Pausing, ABufferThatIsPausedWhileItGrowsStaysAsItWas) {
  const Pool pool(device(), {.limit = 12 * kMiB});
  const DeviceMemory other = tagged(pool, "other", 1, 8 * kMiB);
  GrowableMemory buffer(2 * kMiB, device(), {.pool = pool});
  buffer.view(0, 2 * kMiB).fill(std::byte{2});
  pool.set_out_of_memory_callback([&](std::size_t) { return pool.pause() != 0; });
  EXPECT_TRUE(throws<std::logic_error>([&] { buffer.resize(6 * kMiB); }, {"is paused"}));
  pool.set_out_of_memory_callback(nullptr);
  pool.resume();
  EXPECT_EQ(buffer.size_bytes(), 2 * kMiB);
  EXPECT_TRUE(is_all(other, 1) && is_all(buffer.view(0, 2 * kMiB), 2));
}

TEST_P(Pausing, RandomTurnsLoseNoByte) {
  struct Held {
    DeviceMemory memory;
    std::uint8_t value = 0;
  };
  constexpr std::array kTags{"a", "b", ""};
  const Pool pool(device(), {.slack = 0});
  std::mt19937 random(7);
  std::array<Held, 12> blocks;
  const auto check = [&](const Held& held) {
    const auto address = reinterpret_cast<detail::Address>(held.memory.data());
    return held.memory.empty() || detail::is_paused({address, address + 1}) ||
           is_all(held.memory, held.value);
  };
  for (int step = 0; step < 80; ++step) {
    Held& held = blocks.at(random() % blocks.size());
    ASSERT_TRUE(check(held)) << step;
    held.memory.reset();
    const char* tag = kTags.at(random() % 2);
    const std::size_t bytes = 1 + random() % (random() % 2 == 0 ? 5 * kMiB : 600 * kKiB);
    held.value = static_cast<std::uint8_t>(step);
    held.memory = tagged(pool, tag, held.value, bytes);
    if (random() % 4 != 0) continue;
    if (random() % 3 == 0) tag = kTags.back();
    pool.is_paused(tag) ? pool.resume(tag) : static_cast<void>(pool.pause({tag}));
  }
  for (const char* tag : kTags) {
    if (pool.is_paused(tag)) pool.resume(tag);
  }
  EXPECT_FALSE(detail::is_anything_paused());
  for (const Held& held : blocks) EXPECT_TRUE(check(held));
  blocks = {};
  EXPECT_TRUE(eventually([&] { return pool.trim(), pool.stats().reserved_bytes == 0; }));
  EXPECT_EQ(pool.stats().paused_bytes, 0U);
}

TEST_P(PausingGraphs, LeavesACaptureThatThePoolDoesNotKnowValid) {
  const Pool pool(device());
  const Stream unknown(device());
  const Stream reader(device());
  void* block = pool.allocate(4 * kMiB);
  queue_fill(reader, block, 3, 4 * kMiB);
  Graph graph(unknown);
  EXPECT_EQ(pool.pause(), 4 * kMiB);
  pool.resume();
  EXPECT_TRUE(graph.end());
  EXPECT_TRUE(holds(reader, block, 3, 4 * kMiB));
  pool.deallocate(block);
}

TEST_P(PausingGraphs, TakesTheirScratchTooAndTheyRunAfterwards) {
  const Pool pool(device());
  const Stream stream(device());
  const Scope scope("engine");
  Graph graph(stream);
  void* result = filled_block(pool, stream, 2, kLargeBlock);
  pool.deallocate(filled_block(pool, stream, 1, kLargeBlock), stream);
  EXPECT_TRUE(throws<CaptureError>([&] { return pool.pause(); }));
  ASSERT_TRUE(graph.end());
  graph.launch(stream);
  EXPECT_EQ(pool.pause({"engine", false}), 2 * kLargeBlock);
  pool.resume("engine");
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, result, 2, kLargeBlock));
}

TEST_P(PausingGraphs, ThatShareAnArenaGetAllTheirScratchBack) {
  const Pool pool(device());
  const Stream stream(device());
  const Arena arena = pool.create_arena();
  const auto capture = [&](Graph& graph, const char* tag, std::size_t bytes) {
    const Scope scope(tag);
    arena.share_with_capture(stream);
    void* scratch = filled_block(pool, stream, 1, bytes);
    pool.deallocate(scratch, stream);
    EXPECT_TRUE(graph.end());
    return scratch;
  };
  Graph first(stream);
  const void* scratch = capture(first, "a", 2 * kLargeBlock);
  Graph second(stream);
  capture(second, "a", 2 * kMiB);
  EXPECT_EQ(pool.pause({"a"}), 2 * kLargeBlock);
  EXPECT_EQ(arena.reserved_bytes(), 0U);
  pool.resume("a");
  ASSERT_EQ(arena.reserved_bytes(), 2 * kLargeBlock);
  first.launch(stream);
  EXPECT_TRUE(holds(stream, scratch, 1, 2 * kLargeBlock));

  Graph others(stream);
  capture(others, "b", 2 * kMiB);
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return pool.pause({"a"}); }));
}

MEMLANE_TEST_ON(Pausing, every_backend());

using PausingBeside = FakeDriverTest;

TEST_F(PausingBeside, APinIsRefusedWhicheverComesFirst) {
  const Pool pool(Device::cpu());
  const DeviceMemory buffer(4 * kMiB, Device::cpu(), {.pool = pool});
  ScopedPin pin(buffer.data(), kMiB, Device::cuda(0));
  EXPECT_TRUE(throws<std::logic_error>([&] { return pool.pause(); }, {"pinned"}));
  pin.reset();
  pool.pause();
  EXPECT_TRUE(
      throws<std::logic_error>([&] { return ScopedPin(buffer.data(), kMiB, Device::cuda(0)); }));
  pool.resume();
}

TEST_F(PausingBeside, ThePinnedPoolsCallbackMayResumeAnotherTagToMakeRoom) {
  const Device gpu = Device::cuda(0);
  const Pool pool(gpu);
  const Pool pinned = gpu.pool(MemoryKind::pinned);
  const auto buffer_in = [&](const char* tag, std::uint8_t value) {
    const Scope scope(tag);
    DeviceMemory buffer(4 * kMiB, gpu, {.pool = pool});
    buffer.fill(std::byte{value});
    return buffer;
  };
  const DeviceMemory first = buffer_in("first", 1);
  const DeviceMemory second = buffer_in("second", 2);
  pinned.trim();
  pool.pause({"first"});
  pinned.set_limit(pinned.stats().reserved_bytes);
  pinned.set_out_of_memory_callback([&](std::size_t /*bytes*/) {
    EXPECT_TRUE(throws<std::logic_error>([&] { pool.resume("second"); }, {"being paused"}));
    EXPECT_TRUE(throws<std::logic_error>([&] { return pool.pause(); }, {"another pause"}));
    pool.resume("first");
    return true;
  });
  EXPECT_EQ(pool.pause({"second"}), 4 * kMiB);
  pinned.set_out_of_memory_callback(nullptr);
  pinned.set_limit(std::nullopt);
  pool.resume("second");
  EXPECT_TRUE(holds(first.stream(), first.data(), 1, 4 * kMiB));
  EXPECT_TRUE(holds(second.stream(), second.data(), 2, 4 * kMiB));
}

TEST_F(PausingBeside, PausedMemoryIsNoRoomToGrowInto) {
  const Pool pool(Device::cuda(0));
  const Stream stream(Device::cuda(0));
  std::optional<Scope> scope(std::in_place, "weights");
  for (int count = 0; count != 5; ++count) static_cast<void>(pool.allocate(8 * kMiB, stream));
  scope.reset();
  pool.pause({.tag = "weights", .keep_contents = false});
  std::array<void*, 8> blocks{};
  for (void*& block : blocks) block = pool.allocate(4 * kMiB, stream);
  for (std::size_t at = 0; at < blocks.size(); at += 2) pool.deallocate(blocks.at(at), stream);
  static_cast<void>(pool.allocate(16 * kMiB, stream));
  EXPECT_LE(pool.stats().reserved_bytes, 36 * kMiB);
}

// The callback may be in a pause, which waits for the copy.
TEST_F(PausingBeside, ACopysScratchAsksNoCallback) {
  const Device gpu = Device::cuda(0);
  const DeviceMemory buffer(2 * kMiB, gpu, {.pool = Pool(gpu)});
  buffer.fill(std::byte{1});
  buffer.fill(std::byte{2}, kMiB, kMiB);
  const Pool scratch = gpu.pool();
  const auto limit = scratch.limit();
  std::atomic<int> asked{0};
  gpu.default_stream().synchronize();
  scratch.trim();
  scratch.set_limit(0);
  scratch.set_out_of_memory_callback([&](std::size_t) { return ++asked < 0; });
  buffer.copy_from(buffer, kMiB / 2, 0, 3 * kMiB / 2);
  buffer.copy_from_async(buffer, kMiB / 2, 0, 3 * kMiB / 2).wait();
  EXPECT_EQ(asked, 0);
  EXPECT_THROW(static_cast<void>(scratch.allocate(8 * kMiB)), OutOfMemory);
  EXPECT_EQ(asked, 1);
  scratch.set_out_of_memory_callback(nullptr);
  scratch.set_limit(limit);
  EXPECT_TRUE(is_all(buffer, 2));
}

TEST_F(PausingBeside, AnotherGpusWorkIsWaitedFor) {
  const Pool pool(Device::cuda(0));
  const Stream peer(Device::cuda(1));
  const DeviceMemory buffer(4 * kMiB, Device::cuda(0), {.pool = pool});
  ASSERT_TRUE(Device::cuda(1).enable_peer_access(Device::cuda(0)));
  peer.enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
  queue_fill(peer, buffer.data(), 5, 4 * kMiB);
  pool.pause();
  pool.resume();
  EXPECT_TRUE(is_all(buffer, 5));
}
MEMLANE_TEST_ON(PausingGraphs, gpu_only());

}  // namespace
}  // namespace memlane::testing
