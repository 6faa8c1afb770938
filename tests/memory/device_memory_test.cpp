// Making, owning, printing and relocating buffers.
#include <memlane/device_memory.hpp>

#include <cstdint>
#include <limits>
#include <sstream>
#include <thread>
#include <type_traits>

#include "memory/buffer_checks.hpp"

// A moved-from buffer is documented to be empty, and these tests check it.
// NOLINTBEGIN(bugprone-use-after-move)
namespace memlane::testing {
namespace {

static_assert(!std::is_copy_constructible_v<DeviceMemory>);
static_assert(!std::is_copy_assignable_v<DeviceMemory>);
static_assert(std::is_nothrow_move_constructible_v<DeviceMemory>);
static_assert(std::is_nothrow_move_assignable_v<DeviceMemory>);

bool is_blank(const DeviceMemory& buffer) {
  return buffer.data() == nullptr && buffer.size_bytes() == 0 && buffer.name().empty();
}

TEST(EmptyBuffer, SupportsEveryOperation) {
  DeviceMemory buffer;
  EXPECT_TRUE(is_blank(buffer));
  EXPECT_EQ(buffer.device(), Device::cpu());
  EXPECT_EQ(buffer.stream(), Device::cpu().default_stream());
  EXPECT_EQ(to_string(buffer), "DeviceMemory(0 bytes on cpu)");
  buffer.fill(std::byte{1});
  buffer.copy_from_host(nullptr, 0, 0);
  buffer.copy_into(DeviceMemory());
  EXPECT_TRUE(is_blank(buffer.copy()));
  EXPECT_TRUE(buffer.view(0, 0).empty());
  EXPECT_EQ(DeviceMemory().move_to(Device::best()).device(), Device::best());

  buffer.set_name("later");
  EXPECT_EQ(buffer.copy().name(), "later");
  buffer.reset();
  EXPECT_TRUE(is_blank(buffer));
}

TEST(BufferName, IsTakenInEveryForm) {
  const Device cpu = Device::cpu();
  const char* const absent = nullptr;
  EXPECT_EQ(DeviceMemory(1, cpu).name(), "");
  EXPECT_EQ(DeviceMemory(1, cpu, {}).name(), "");
  EXPECT_EQ(DeviceMemory(1, cpu, absent).name(), "");
  EXPECT_EQ(DeviceMemory(1, cpu, "x").name(), "x");
  EXPECT_EQ(DeviceMemory(1, cpu, std::string("x")).name(), "x");
  EXPECT_EQ(DeviceMemory(1, cpu, std::string_view("xy").substr(0, 1)).name(), "x");
  EXPECT_EQ(DeviceMemory(1, cpu, {.name = "x"}).name(), "x");
  EXPECT_EQ(to_string(DeviceMemory(1, cpu, "a\nb")), "DeviceMemory('a\\x0ab', 1 byte on cpu)");
}

class Buffer : public BackendTest {
 protected:
  static Pool own_pool(std::optional<std::size_t> limit = std::nullopt) {
    return Pool(device(), {.limit = limit, .kind = kind()});
  }
  static bool is_ordinary_on(const Device& target) {
    return target == device() && (!on_gpu() || kind() == MemoryKind::device);
  }
};
MEMLANE_TEST_ON(Buffer, every_kind());

TEST_P(Buffer, KnowsWhatItWasMadeWith) {
  const DeviceMemory buffer(1000, device(), {.name = "weights", .kind = kind()});
  EXPECT_EQ(buffer.size_bytes(), 1000);
  EXPECT_EQ(buffer.name(), "weights");
  EXPECT_EQ(buffer.device(), device());
  EXPECT_EQ(buffer.kind(), on_gpu() ? kind() : MemoryKind::host);
  EXPECT_EQ(buffer.stream(), device().default_stream());
  EXPECT_EQ(buffer.data<float>(), buffer.data());
  EXPECT_EQ(buffer.is_host_accessible(), !on_gpu() || kind() != MemoryKind::device);
  EXPECT_EQ(buffer.is_device_accessible(), on_gpu() && kind() != MemoryKind::host);
  EXPECT_TRUE(device().pool(kind()).owns(buffer.data()));
}

TEST_P(Buffer, PrintsNameSizeAndDevice) {
  DeviceMemory buffer(2048, device(), {.kind = kind()});
  const std::string place =
      to_string(device()) + (is_ordinary_on(device()) ? "" : ", " + to_string(kind()));
  EXPECT_EQ(to_string(buffer), "DeviceMemory(2048 bytes on " + place + ")");
  buffer.set_name("weights");
  std::ostringstream out;
  out << buffer << buffer.view(8, 16);
  EXPECT_EQ(out.str(), "DeviceMemory('weights', 2048 bytes on " + place +
                           ")MemoryView('weights', 16 bytes at offset 8 on " + place + ")");
}

TEST_P(Buffer, HandsOverWithoutACopyAndFreesOnce) {
  const Pool pool = own_pool();
  const Bytes bytes = random_bytes(777, 1);
  DeviceMemory first = buffer_of(bytes, device(), {.name = "x", .pool = pool});
  const void* address = first.data();

  DeviceMemory second = first.take();
  EXPECT_TRUE(is_blank(first));
  DeviceMemory third(100, device(), {.pool = pool});
  third = std::move(second);
  EXPECT_TRUE(is_blank(second));
  DeviceMemory& alias = third;
  third = std::move(alias);

  EXPECT_EQ(third.data(), address);
  EXPECT_EQ(third.name(), "x");
  EXPECT_TRUE(contains(third, bytes));
  EXPECT_EQ(pool.stats().live_bytes, 777);
  third.reset();
  third.reset();
  EXPECT_TRUE(is_blank(third));
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST_P(Buffer, OutlivesItsPoolAndStreamHandles) {
  const Bytes bytes = random_bytes(5000, 2);
  const DeviceMemory buffer =
      buffer_of(bytes, device(), {.stream = Stream(device()), .pool = own_pool()});
  EXPECT_TRUE(contains(buffer.copy(), bytes));
}

TEST_P(Buffer, CopyIsDeepAndKeepsEverySetting) {
  const Pool pool = own_pool();
  const Stream stream(device());
  const Bytes bytes = random_bytes(4099, 3);
  const DeviceMemory original =
      buffer_of(bytes, device(), {.name = "x", .stream = stream, .pool = pool, .alignment = 8192});
  const DeviceMemory copy = original.copy();
  original.fill(std::byte{0});
  EXPECT_TRUE(contains(copy, bytes));
  EXPECT_EQ(copy.name(), "x");
  EXPECT_EQ(copy.kind(), original.kind());
  EXPECT_EQ(copy.stream(), stream);
  EXPECT_TRUE(pool.owns(copy.data()));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(copy.data()) % 8192, 0);
}

TEST_P(Buffer, CopyToGivesOrdinaryMemoryOfAnotherDevice) {
  const Bytes bytes = random_bytes(4099, 4);
  const DeviceMemory source = buffer_of(bytes, device(), {.name = "x", .kind = kind()});
  for (const Device& target : Device::all()) {
    if (is_ordinary_on(target)) {
      EXPECT_TRUE(fails_with<std::invalid_argument>([&] { return source.copy_to(target); },
                                                    {"copy_to", "'x'", "copy()"}));
      continue;
    }
    const DeviceMemory copy = source.copy_to(target, "there");
    EXPECT_EQ(copy.device(), target);
    EXPECT_EQ(copy.name(), "there");
    EXPECT_TRUE(target.pool().owns(copy.data()));
    EXPECT_TRUE(contains(copy, bytes));
  }
  EXPECT_TRUE(contains(source, bytes));
}

TEST_P(Buffer, MoveToCopiesOnlyWhenItMust) {
  const Pool pool = own_pool();
  const Bytes bytes = random_bytes(4099, 5);
  for (const Device& target : Device::all()) {
    DeviceMemory source = buffer_of(bytes, device(), {.name = "x", .pool = pool});
    const void* address = source.data();
    const DeviceMemory moved = std::move(source).move_to(target);
    EXPECT_TRUE(is_blank(source));
    EXPECT_EQ(moved.data() == address, is_ordinary_on(target));
    EXPECT_EQ(pool.stats().live_blocks, is_ordinary_on(target) ? 1 : 0);
    EXPECT_EQ(moved.device(), target);
    EXPECT_EQ(moved.name(), "x");
    EXPECT_TRUE(contains(moved, bytes));
  }
}

TEST_P(Buffer, FailedMoveLeavesTheSourceIntact) {
  const Device target = on_gpu() ? Device::cpu() : Device::all().front();
  if (target == device()) GTEST_SKIP() << "needs a GPU";
  const Bytes bytes = random_bytes(3 * kMiB, 6);
  DeviceMemory source = buffer_of(bytes, device(), {.name = "x", .pool = own_pool()});

  const Pool full = target.pool();
  const auto limit = full.limit();
  target.default_stream().synchronize();
  full.set_limit(0);
  std::vector<DeviceMemory> leftovers;  // Other tests' statics may keep a page with room in it.
  try {
    while (true) leftovers.emplace_back(bytes.size(), target);
  } catch (const OutOfMemory&) {
    EXPECT_TRUE(fails_with<OutOfMemory>([&] { return std::move(source).move_to(target); },
                                        {"move_to", "'x'", to_string(target)}));
  }
  full.set_limit(limit);
  EXPECT_EQ(source.name(), "x");
  EXPECT_TRUE(contains(source, bytes));
}

TEST_P(Buffer, HonoursAnyPowerOfTwoAlignment) {
  const Pool pool = own_pool();
  const DeviceMemory spacer(4, device(), {.pool = pool});
  for (std::size_t alignment = 1; alignment <= 4 * kMiB; alignment *= 4) {
    const DeviceMemory buffer(100, device(), {.pool = pool, .alignment = alignment});
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % alignment, 0) << alignment;
  }
}

TEST_P(Buffer, RefusesBadOptionsAndChangesNothing) {
  const Pool pool = own_pool();
  const auto refused = [&](const BufferOptions& options, const std::string& why) {
    return fails_with<std::invalid_argument>(
        [&] { return DeviceMemory(64, device(), options); },
        {"DeviceMemory", "64 bytes", to_string(device()), why});
  };
  EXPECT_TRUE(refused({.name = "x", .pool = pool, .alignment = 0}, "'x'"));
  EXPECT_TRUE(refused({.pool = pool, .alignment = 48}, "alignment 48"));
  EXPECT_TRUE(refused({.kind = static_cast<MemoryKind>(99)}, "kind 99"));
  if (on_gpu()) {
    const auto other = kind() == MemoryKind::pinned ? MemoryKind::device : MemoryKind::pinned;
    const Stream on_cpu(Device::cpu());
    EXPECT_TRUE(refused({.kind = other, .pool = pool}, to_string(other)));
    EXPECT_TRUE(refused({.pool = Device::cpu().pool()}, "pool belongs to cpu"));
    EXPECT_TRUE(refused({.stream = on_cpu, .pool = pool}, "stream belongs to cpu"));
    EXPECT_TRUE(refused({.stream = on_cpu.native(), .pool = pool}, "not a stream of"));
  }
  EXPECT_EQ(pool.stats().allocations, 0);
}

TEST_P(Buffer, SizeThatWouldWrapIsOutOfMemory) {
  constexpr std::size_t kHuge = std::numeric_limits<std::size_t>::max() - 3;
  const Pool pool = own_pool();
  const Bytes bytes = random_bytes(100, 7);
  DeviceMemory buffer = buffer_of(bytes, device(), {.pool = pool});
  const std::size_t reserved = pool.stats().reserved_bytes;
  EXPECT_TRUE(fails_with<std::bad_alloc>(
      [&] { buffer = DeviceMemory(kHuge, device(), {.name = "huge", .pool = pool}); },
      {"'huge'", std::to_string(kHuge), to_string(device())}));
  EXPECT_TRUE(contains(buffer, bytes));
  EXPECT_EQ(pool.stats().live_bytes, 100);
  EXPECT_EQ(pool.stats().reserved_bytes, reserved);
}

TEST_P(Buffer, OutOfMemoryKeepsThePoolsFigures) {
  const Pool pool = own_pool(64 * kMiB);
  try {
    const DeviceMemory buffer(65 * kMiB, device(), {.pool = pool});
    FAIL() << "the limit was ignored";
  } catch (const OutOfMemory& error) {
    EXPECT_EQ(error.figures().requested_bytes, 65 * kMiB);
    EXPECT_EQ(error.figures().limit, 64 * kMiB);
  }
  EXPECT_EQ(DeviceMemory(kMiB, device(), {.pool = pool}).size_bytes(), kMiB);
}

TEST_P(Buffer, ZeroBytesIsABufferLikeAnyOther) {
  const Pool pool = own_pool();
  DeviceMemory buffer(0, device(), {.name = "none", .pool = pool});
  EXPECT_NE(buffer.data(), nullptr);
  EXPECT_EQ(buffer.device(), device());
  buffer.fill(std::byte{1});
  buffer.copy_to_host(nullptr, 0, 0);
  buffer.copy_into(buffer.copy());
  EXPECT_EQ(std::move(buffer).move_to(Device::cpu()).name(), "none");
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST_P(Buffer, ThreadsHoldManyEmptyBuffers) {
  const Pool pool = own_pool();
  std::vector<std::vector<DeviceMemory>> held(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(held.size());
    for (auto& mine : held) {
      threads.emplace_back([&] {
        for (int i = 0; i < 200; ++i) mine.emplace_back(0, device(), BufferOptions{.pool = pool});
      });
    }
  }
  EXPECT_EQ(pool.stats().live_blocks, 800);
  held.clear();
  EXPECT_EQ(pool.stats().live_blocks, 0);
  EXPECT_EQ(pool.stats().live_bytes, 0);
}

TEST_P(Buffer, ThreadLocalIsFreedWhenItsThreadEnds) {
  const Pool pool = own_pool();
  std::thread([&] {
    thread_local DeviceMemory mine;  // Made before the thread first uses the library.
    mine = DeviceMemory(64, device(), {.stream = Stream::per_thread(device()), .pool = pool});
    mine.fill(std::byte{1});
    EXPECT_EQ(pool.stats().live_bytes, 64);
  }).join();
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

}  // namespace
}  // namespace memlane::testing
// NOLINTEND(bugprone-use-after-move)
