// Views, and the copies and fills of buffers and views.
#include <memlane/memory_view.hpp>

#include <array>
#include <limits>
#include <span>
#include <thread>

#include "memory/buffer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kMax = std::numeric_limits<std::size_t>::max();
constexpr std::size_t kGuard = 37;  // Odd, so that the ranges between the guards are misaligned.
constexpr std::array<std::size_t, 5> kSizes = {0, 1, 255, 4097, 70001};

class View : public BackendTest {
 protected:
  static DeviceMemory make(const Bytes& bytes, const char* name = "") {
    return buffer_of(bytes, device(), {.name = name, .kind = kind()});
  }
};
MEMLANE_TEST_ON(View, every_kind());

TEST_P(View, CopyFromHostWritesOnlyItsRange) {
  for (const std::size_t size : kSizes) {
    Bytes expected = random_bytes(size + 2 * kGuard, 1);
    const DeviceMemory buffer = make(expected);
    const Bytes payload = random_bytes(size, 2);
    buffer.copy_from_host(payload.data(), kGuard, size);
    std::copy(payload.begin(), payload.end(), &expected[kGuard]);
    EXPECT_TRUE(contains(buffer, expected));
  }
}

TEST_P(View, CopyToHostWritesOnlyItsRange) {
  for (const std::size_t size : kSizes) {
    const Bytes stored = random_bytes(size + 2 * kGuard, 3);
    Bytes host = random_bytes(size + 10, 4);
    Bytes expected = host;
    make(stored).copy_to_host(&host[5], kGuard, size);
    std::copy_n(&stored[kGuard], size, &expected[5]);
    EXPECT_TRUE(host == expected) << size;
  }
}

TEST_P(View, FillWritesOnlyItsRange) {
  for (const std::size_t size : kSizes) {
    Bytes expected = random_bytes(size + 2 * kGuard, 5);
    const DeviceMemory buffer = make(expected);
    buffer.fill(std::byte{0xa7}, kGuard, size);
    std::fill_n(&expected[kGuard], size, 0xa7);
    EXPECT_TRUE(contains(buffer, expected));
  }
}

TEST_P(View, CopiesToAndFromEveryKindOnEveryDevice) {
  constexpr std::size_t kSize = 4097;
  for (const Endpoint& place : every_place()) {
    Bytes here = random_bytes(kSize + 2 * kGuard, 6);
    Bytes there = random_bytes(kSize + 10, 7);
    const DeviceMemory near = make(here);
    const DeviceMemory far = buffer_of(there, place.device, {.kind = place.kind});

    far.copy_from(near, kGuard, 3, kSize);
    std::copy_n(&here[kGuard], kSize, &there[3]);
    EXPECT_TRUE(contains(far, there)) << "from " << near;

    far.view(1, kSize).copy_into(near.view(kGuard, kSize));
    std::copy_n(&there[1], kSize, &here[kGuard]);
    EXPECT_TRUE(contains(near, here)) << "from " << far;
  }
}

TEST_P(View, NestedViewsCountFromTheirOwnStart) {
  Bytes expected = random_bytes(100, 8);
  const DeviceMemory buffer = make(expected, "x");
  const MemoryView inner = buffer.view(10, 50).view(5, 20);
  EXPECT_EQ(inner.data(), buffer.data<std::byte>() + 15);
  EXPECT_EQ(inner.device(), device());
  EXPECT_EQ(inner.kind(), buffer.kind());
  EXPECT_EQ(inner.name(), "x");

  const std::array<std::uint8_t, 2> pair = {1, 2};
  inner.fill(std::byte{9});
  inner.copy_from_host(pair.data(), 18, 2);
  inner.copy_from(inner, 18, 0, 2);
  std::fill_n(&expected[15], 20, 9);
  expected[15] = expected[33] = 1;
  expected[16] = expected[34] = 2;
  EXPECT_TRUE(contains(buffer, expected));

  std::array<std::uint8_t, 3> tail{};
  inner.copy_to_host(tail.data(), 17, 3);
  EXPECT_EQ(tail, (std::array<std::uint8_t, 3>{9, 1, 2}));
  EXPECT_TRUE(inner.view(20, 0).empty());
}

TEST_P(View, WholeRangeCopiesTakeContainers) {
  const DeviceMemory buffer(3 * sizeof(int), device(), {.name = "x", .kind = kind()});
  buffer.copy_from_host(std::vector{1, 2, 3});
  std::array<int, 4> host{};
  buffer.copy_to_host(std::span(host).first(3), {.stream = Stream(device())});
  EXPECT_EQ(host, (std::array{1, 2, 3, 0}));

  EXPECT_TRUE(fails_with<std::invalid_argument>([&] { buffer.copy_to_host(host); },
                                                {"copy_to_host", "16 bytes", "'x' (12 bytes"}));
  EXPECT_TRUE(fails_with<std::invalid_argument>([&] { buffer.copy_from_host(host); },
                                                {"copy_from_host", "16 bytes", "'x' (12 bytes"}));
}

TEST_P(View, RangesOutsideItAreRefusedEvenInsideTheBuffer) {
  const Bytes bytes = random_bytes(200, 9);
  const DeviceMemory buffer = make(bytes, "x");
  const DeviceMemory other = make(bytes);
  const MemoryView view = buffer.view(50, 100);
  Bytes host = bytes;
  const std::vector<std::pair<std::size_t, std::size_t>> ranges = {
      {0, 101}, {100, 1}, {101, 0}, {2, kMax}, {kMax, 2}, {kMax, kMax}};
  for (const auto& range : ranges) {
    const std::size_t offset = range.first;
    const std::size_t size = range.second;
    const auto refused = [&](const char* operation, const auto& call) {
      return fails_with<std::out_of_range>(
          call, {operation, std::to_string(size) + " byte", "offset " + std::to_string(offset),
                 "a view of 'x' (100 bytes on " + to_string(device())});
    };
    EXPECT_TRUE(refused("view", [&] { return view.view(offset, size); }));
    EXPECT_TRUE(refused("fill", [&] { view.fill(std::byte{0}, offset, size); }));
    EXPECT_TRUE(refused("copy_from_host", [&] { view.copy_from_host(host.data(), offset, size); }));
    EXPECT_TRUE(refused("copy_to_host", [&] { view.copy_to_host(host.data(), offset, size); }));
    EXPECT_TRUE(refused("copy_from", [&] { other.copy_from(view, offset, 0, size); }));
    EXPECT_THROW(view.copy_from(other, 0, offset, size), std::out_of_range);
  }
  EXPECT_TRUE(contains(buffer, bytes));
  EXPECT_TRUE(contains(other, bytes));
  EXPECT_EQ(host, bytes);
}

TEST_P(View, ErrorsNameTheOperationTheNumbersAndTheBuffer) {
  const Bytes bytes = random_bytes(2048, 10);
  const DeviceMemory weights = make(bytes, "weights");
  const DeviceMemory small = make(Bytes(100, 1));
  Bytes host(4096);
  const std::string described = "'weights' (2048 bytes on " + to_string(device()) + ")";
  EXPECT_TRUE(fails_with<std::out_of_range>(
      [&] { weights.copy_to_host(host.data(), 1024, 4096); },
      {"copy_to_host: 4096 bytes at offset 1024 exceed " + described}));
  EXPECT_TRUE(fails_with<std::invalid_argument>([&] { small.copy_into(weights); },
                                                {"copy_into", "100 bytes", described}));
  EXPECT_TRUE(fails_with<std::invalid_argument>([&] { weights.copy_from_host(nullptr, 0, 8); },
                                                {"copy_from_host", "null", described}));
  EXPECT_TRUE(fails_with<std::invalid_argument>([&] { weights.copy_to_host(nullptr, 0, 8); },
                                                {"copy_to_host", "null", described}));
  EXPECT_TRUE(contains(weights, bytes));
}

TEST_P(View, KeepsTheMemoryAfterItsBufferIsGone) {
  const Pool pool(device(), {.kind = kind()});
  const Bytes bytes = random_bytes(300, 11);
  DeviceMemory buffer = buffer_of(bytes, device(), {.pool = pool});
  MemoryView view = buffer;
  MemoryView part = view.view(0, 100);
  buffer.reset();
  view.reset();
  EXPECT_EQ(view.data(), nullptr);
  EXPECT_EQ(pool.stats().live_bytes, 300);
  EXPECT_TRUE(contains(part, Bytes(bytes.begin(), bytes.begin() + 100)));
  part = MemoryView();
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST_P(View, WrapsForeignMemoryAndHoldsItsOwner) {
  auto owner = std::make_shared<DeviceMemory>(make(Bytes(100, 1)));
  const std::weak_ptr<DeviceMemory> watcher = owner;
  const Stream stream(device());
  void* pointer = owner->data();
  MemoryView view =
      MemoryView::borrow(pointer, 100, device(),
                         {.name = "x", .kind = kind(), .stream = stream, .owner = std::move(owner)})
          .view(10, 90);
  EXPECT_EQ(view.name(), "x");
  EXPECT_EQ(view.stream(), stream);
  view.fill(std::byte{2});
  Bytes expected(100, 2);
  std::fill_n(expected.begin(), 10, 1);
  ASSERT_FALSE(watcher.expired());
  EXPECT_TRUE(contains(*watcher.lock(), expected));
  view.reset();
  EXPECT_TRUE(watcher.expired());
}

TEST_P(View, RefusesForeignRangesThatCannotExist) {
  std::byte byte{};
  EXPECT_TRUE(MemoryView::borrow(nullptr, 0, device(), {.kind = kind()}).view(0, 0).empty());
  EXPECT_TRUE(fails_with<std::invalid_argument>(
      [] { return MemoryView::borrow(nullptr, 8, device()); }, {"borrow", "8 bytes", "null"}));
  EXPECT_TRUE(fails_with<std::invalid_argument>(
      [&] { return MemoryView::borrow(&byte, kMax, device()); }, {"borrow", "wrap"}));
}

TEST_P(View, ThreadsUseViewsWhileTheBufferIsRelabelled) {
  constexpr std::size_t kPart = 1001;
  constexpr std::uint8_t kThreads = 4;
  DeviceMemory buffer(kThreads * kPart, device(), {.kind = kind()});
  Bytes expected;
  std::vector<std::jthread> threads;
  for (std::uint8_t value = 0; value < kThreads; ++value) {
    expected.insert(expected.end(), kPart, value);
    threads.emplace_back([value, view = buffer.view(value * kPart, kPart)] {
      for (int round = 0; round < 20; ++round) {
        view.fill(std::byte{value});
        EXPECT_EQ(view.name().size() % 40, 0);
      }
    });
  }
  for (char letter = 'a'; letter <= 't'; ++letter) {
    buffer.set_name(std::string(40, letter));
    buffer.set_stream(Stream(device()));
  }
  threads.clear();
  EXPECT_TRUE(contains(buffer, expected));
}

}  // namespace
}  // namespace memlane::testing
