// Contiguous copies and fills: every pair of places, and each side of every route's threshold.
#include <cstring>

#include "kit/throws.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kLargestThreshold = 4 * kMiB;
constexpr std::size_t kSweepBytes = kLargestThreshold + 4 * kGuardBytes;
constexpr std::array<std::size_t, 3> kOneSizePerRoute = {1, 5001, kLargeCopy + 5};

/// Small odd sizes, and each side of the powers of two at which a route might change.
std::vector<std::size_t> sweep_sizes() {
  std::vector<std::size_t> sizes = {0, 1, 2, 15, 33, 63, 64, 65, 255, 4097};
  for (std::size_t power = 16 * kKiB; power <= kLargestThreshold; power *= 2) {
    sizes.insert(sizes.end(), {power - 1, power, power + 1});
  }
  return sizes;
}

/// Compares a window, since comparing a whole large buffer after each small copy is slow.
::testing::AssertionResult starts_right(const Mirror& mirror, std::size_t bytes) {
  const std::size_t window = bytes + 3 * kGuardBytes;
  return same_bytes(read_back(Stream(mirror.buffer.device()), mirror.at(0), window),
                    std::span(mirror.model).first(window));
}

class Transfers : public TransferTest {};
MEMLANE_TEST_ON(Transfers, every_distinct_kind());

TEST_P(Transfers, EveryOperationWritesItsRangeAndNothingElse) {
  for (const Verb verb : kEveryVerb) {
    const Job blocking(verb, place(), 4 * kKiB);
    blocking.run();
    EXPECT_TRUE(blocking.wrote_exactly(4 * kKiB));
    for (const std::size_t bytes : {std::size_t{0}, 4 * kKiB, 2 * kMiB + Job::kRowBytes}) {
      const Job job(verb, place(), bytes);
      const Task task = job.start();
      EXPECT_EQ(task.size_bytes(), bytes);
      task.wait();
      EXPECT_TRUE(job.wrote_exactly(bytes));
      EXPECT_EQ(task.status(), TaskStatus::completed);
      EXPECT_EQ(task.bytes_done(), bytes);
    }
  }
}

TEST_P(Transfers, ReachEveryKindOnEveryDevice) {
  const Mirror source(place(), kLargeCopy + kGuardBytes, 1);
  for (const Endpoint& other : every_place()) {
    Mirror target(other, kLargeCopy + 3 * kGuardBytes, 2);
    for (const std::size_t bytes : kOneSizePerRoute) {
      const std::size_t from = bytes % 13;
      target.buffer.copy_from_async(source.buffer, from, kGuardBytes, bytes).wait();
      target.expect_copy(source.model, from, kGuardBytes, bytes);
      EXPECT_TRUE(starts_right(target, std::min(bytes, kLargeCopy))) << bytes << " to " << other;
    }
  }
  EXPECT_TRUE(source.matches());
}

TEST_P(Transfers, RawCopiesInferEveryDirection) {
  constexpr std::size_t kBytes = 5001;
  const Mirror source(place(), 2 * kBytes, 1);
  for (const Endpoint& other : every_place()) {
    Mirror target(other, kBytes + 2 * kGuardBytes, 2);
    raw::memcpy(target.at(kGuardBytes), source.at(1), kBytes);
    target.expect_copy(source.model, 1, kGuardBytes, kBytes);
    EXPECT_TRUE(target.matches()) << other;
    std::size_t from = 1;
    for (const Device& runner : Device::all()) {
      const Stream stream(runner);
      raw::memcpy_async(target.at(kGuardBytes), source.at(++from), kBytes, stream);
      stream.synchronize();
      target.expect_copy(source.model, from, kGuardBytes, kBytes);
      EXPECT_TRUE(target.matches()) << other << " by " << runner;
    }
  }
}

TEST_P(Transfers, OverlapBehavesLikeMemmove) {
  for (const std::size_t bytes : {std::size_t{5001}, 2 * kMiB + 1}) {
    Mirror mirror(place(), bytes + 2 * kGuardBytes, 1);
    mirror.buffer.copy_from_async(mirror.buffer, 3, 4, bytes).wait();
    mirror.expect_copy(mirror.model, 3, 4, bytes);
    raw::memcpy(mirror.at(1), mirror.at(kGuardBytes), bytes);
    mirror.expect_copy(mirror.model, kGuardBytes, 1, bytes);
    raw::memcpy_async(mirror.at(40), mirror.at(7), bytes, mirror.buffer.stream());
    mirror.expect_copy(mirror.model, 7, 40, bytes);
    mirror.buffer.copy_from_async(mirror.buffer, 5, 5, bytes).wait();
    mirror.buffer.stream().synchronize();
    EXPECT_TRUE(mirror.matches()) << bytes;
  }
}

TEST_P(Transfers, PatternsOfEverySizeStartAnywhere) {
  std::minstd_rand random(1);
  for (const TransferSettings& settings : {kSmallRing, kWithoutKernels}) {
    set_transfer_settings(settings);
    Mirror small(place(), 8 * kKiB, 1);
    Mirror large(place(), kLargeCopy, 2);
    for (std::size_t round = 0; round < 100; ++round) {
      Mirror& mirror = round < 5 ? large : small;
      const std::size_t size = std::size_t{1} << (round % 5);
      const Bytes value = round % 7 == 6 ? Bytes(size, 9) : noise(size, round);
      const Pattern pattern = Pattern::from_bytes(std::as_bytes(std::span(value)));
      const std::size_t offset = random() % kGuardBytes;
      const std::size_t most = (mirror.model.size() - 2 * kGuardBytes) / size;
      const std::size_t bytes = size * (round < 5 ? most : random() % (round % 2 ? most : 9));
      mirror.buffer.fill_pattern_async(pattern, offset, bytes).wait();
      mirror.expect_fill(pattern, offset, bytes);
      ASSERT_TRUE(mirror.matches()) << bytes << " bytes at " << offset << " in units of " << size;
    }
  }
}

TEST_P(Transfers, WholeRangeFormsCoverANestedView) {
  Mirror mirror(place(), 200, 1);
  const MemoryView view = mirror.buffer.view(10, 150).view(7, 32);
  const std::array<float, 8> values = {1, 2, 3, 4, 5, 6, 7, 8};
  std::array<float, 8> back{};
  view.copy_from_host_async(values).wait();
  view.copy_to_host_async(back).wait();
  EXPECT_EQ(back, values);
  view.fill_pattern(1.5F);
  view.copy_into_async(mirror.buffer.view(100, 32)).wait();
  view.fill_async(std::byte{3}).wait();
  view.view(16, 16).fill_pattern_async(std::array{1, 2, 3, 4}).wait();
  mirror.expect_fill(1.5F, 100, 32);
  mirror.expect_fill(std::byte{3}, 17, 16);
  mirror.expect_fill(std::array{1, 2, 3, 4}, 33, 16);
  EXPECT_TRUE(mirror.matches());
}

class Routes : public TransferTest {
 protected:
  /// Uploads and downloads at each size. Both ends take every alignment in turn.
  static void sweep(const std::vector<std::size_t>& sizes) {
    Mirror remote(place(), kSweepBytes, 1);
    const Bytes source = noise(kSweepBytes, 2);
    std::size_t turn = 0;
    for (const std::size_t bytes : sizes) {
      const std::size_t host_offset = turn * 5 % kGuardBytes;
      const std::size_t offset = turn++ * 16 % kGuardBytes;
      remote.buffer.copy_from_host(&source[host_offset], offset, bytes);
      remote.expect_copy(source, host_offset, offset, bytes);
      ASSERT_TRUE(starts_right(remote, bytes)) << "upload of " << bytes;

      Bytes host = noise(bytes + 2 * kGuardBytes, 3);
      Bytes expected = host;
      remote.buffer.copy_to_host(&host[offset], host_offset, bytes);
      std::memcpy(&expected[offset], &remote.model[host_offset], bytes);
      ASSERT_TRUE(same_bytes(host, expected)) << "download of " << bytes;
    }
  }
};
MEMLANE_TEST_ON(Routes, every_backend());

TEST_P(Routes, CopyOnEachSideOfEveryThreshold) { sweep(sweep_sizes()); }

TEST_P(Routes, CopyWithAnyRingAndNumberOfThreads) {
  for (const TransferSettings& settings : {TransferSettings{},
                                           {.threads = 1, .ring_bytes = 256 * kKiB},
                                           {.threads = 3, .ring_bytes = 64 * kKiB},
                                           {.threads = 16, .ring_bytes = 2 * kMiB}}) {
    set_transfer_settings(settings);
    SCOPED_TRACE(settings.threads.value_or(0));
    sweep({kMiB + 1, kLargestThreshold - 1});
  }
}

TEST_P(Routes, ALongUploadByALargeTeamChangesStoresOnTheWay) {
  if (!on_gpu() || on_fake_driver()) GTEST_SKIP() << "too slow for the fake, and not for the CPU";
  constexpr std::size_t kBytes = 128 * kMiB + 5;
  const ScopedSettings settings({.threads = 12});
  const Bytes host = noise(kBytes + 3, 1);
  Mirror target(place(), kBytes + 2 * kGuardBytes, 2);
  target.buffer.copy_from_host(host.data() + 3, kGuardBytes, kBytes);
  target.expect_copy(host, 3, kGuardBytes, kBytes);
  EXPECT_TRUE(target.matches());
}

TEST_P(Routes, FillOnEachSideOfEveryThreshold) {
  Mirror mirror(place(), kSweepBytes, 1);
  std::uint8_t value = 0;
  for (const std::size_t bytes : sweep_sizes()) {
    const std::size_t offset = ++value * 16 % kGuardBytes;
    mirror.buffer.fill(std::byte{value}, offset, bytes);
    mirror.expect_fill(value, offset, bytes);
    ASSERT_TRUE(starts_right(mirror, bytes)) << bytes;
  }
}

TEST_P(Routes, RawCopiesGoInTheGivenDirection) {
  for (const std::size_t bytes : kOneSizePerRoute) {
    Mirror first(place(), bytes + 2 * kGuardBytes, 1);
    Mirror second(place(), bytes + 2 * kGuardBytes, 2);
    Mirror host(ordinary_host(), bytes + 2 * kGuardBytes, 3);
    const Bytes source = noise(bytes + 1, 4);
    for (const bool blocking : {true, false}) {
      const std::size_t from = blocking ? 0 : 1;
      const Stream stream(device());
      if (blocking) {
        raw::memcpy_htod(first.at(3), &source[from], bytes);
        raw::memcpy_dtod(second.at(5), first.at(3), bytes);
        raw::memcpy_dtoh(host.at(7), second.at(5), bytes);
      } else {
        raw::memcpy_htod_async(first.at(3), &source[from], bytes, stream);
        raw::memcpy_dtod_async(second.at(5), first.at(3), bytes, stream);
        raw::memcpy_dtoh_async(host.at(7), second.at(5), bytes, stream);
        stream.synchronize();
      }
      first.expect_copy(source, from, 3, bytes);
      second.expect_copy(source, from, 5, bytes);
      host.expect_copy(source, from, 7, bytes);
      for (const Mirror* end : {&host, &second, &first}) EXPECT_TRUE(end->matches()) << bytes;
    }
  }
}

TEST_P(Routes, ManyThreadsCopyAtOnce) {
  const Stream shared(device());
  on_threads(6, [&](std::size_t thread) {
    const std::size_t bytes = thread < 4 ? 2 * kMiB + thread : 5001;
    const DeviceMemory buffer(bytes, device(), {.stream = thread % 2 ? shared : Stream(device())});
    Bytes back(bytes);
    for (std::size_t round = 0; round < (thread < 4 ? 3 : 60); ++round) {
      const Bytes source = noise(bytes, 100 * thread + round);
      if (round % 3 == 0) {
        buffer.copy_from_host(source);
        buffer.copy_to_host(back);
      } else if (round % 3 == 1) {
        const Task upload = buffer.copy_from_host_async(source);
        buffer.copy_to_host_async(back).wait();
      } else {
        raw::memcpy_async(buffer.data(), source.data(), bytes, buffer.stream());
        raw::memcpy_async(back.data(), buffer.data(), bytes, buffer.stream());
        buffer.stream().synchronize();
      }
      ASSERT_TRUE(same_bytes(back, source)) << "thread " << thread << ", round " << round;
    }
  });
}

class Pins : public TransferTest {};
MEMLANE_TEST_ON(Pins, gpu_only());

TEST_P(Pins, AreHeldByOneOwnerUntilItsEnd) {
  const Bytes host(64 * kKiB);
  const auto is_pinned = [&] { return !ScopedPin(host.data(), host.size(), device()); };
  EXPECT_FALSE(ScopedPin(host.data(), host.size(), Device::cpu()));
  EXPECT_FALSE(ScopedPin(host.data(), 0, device()));
  ScopedPin first(host.data(), host.size(), device());
  EXPECT_TRUE(first && is_pinned());
  ScopedPin second = std::move(first);
  first = ScopedPin();
  EXPECT_TRUE(second && is_pinned());
  second.reset();
  EXPECT_FALSE(second || is_pinned());

  const DeviceMemory pinned(4 * kKiB, device(), {.kind = MemoryKind::pinned});
  EXPECT_FALSE(ScopedPin(pinned.data(), pinned.size_bytes(), device()));
}

TEST_P(Pins, RefuseWhatCannotBePinned) {
  const Bytes host(64 * kKiB);
  const DeviceMemory remote(100, device());
  const ScopedPin middle(&host[16 * kKiB], 16 * kKiB, device());
  const std::vector<std::pair<const void*, std::size_t>> ranges = {
      {nullptr, 100},           {remote.data(), 100},          {host.data(), SIZE_MAX},
      {host.data(), 24 * kKiB}, {&host[24 * kKiB], 24 * kKiB}, {host.data(), host.size()}};
  for (const auto& range : ranges) {
    EXPECT_TRUE(throws<std::invalid_argument>(
        [&] { return ScopedPin(range.first, range.second, device()); },
        {"ScopedPin", std::to_string(range.second)}));
  }
}

TEST_P(Pins, RangesThatArePinnedInPartOrWholeCopyCorrectly) {
  for (const std::size_t bytes : {48 * kKiB, kLargeCopy}) {
    const std::size_t third = bytes / 3;
    const DeviceMemory remote(bytes, device());
    // The margins keep other allocations off the pages that are pinned.
    Bytes room(bytes + 128 * kKiB);
    const std::span host(&room[64 * kKiB], bytes);
    std::size_t seed = 0;
    for (const auto& [start, length] :
         {std::pair(0 * third, third), {third, third}, {2 * third, third}, {0, bytes}}) {
      SCOPED_TRACE(::testing::Message() << length << " pinned at " << start << " of " << bytes);
      const ScopedPin pin(&host[start], length, device());
      const Bytes source = noise(bytes, ++seed);
      std::memcpy(host.data(), source.data(), bytes);
      remote.copy_from_host_async(host).wait();
      EXPECT_TRUE(contains(remote, source));
      std::memset(host.data(), 0, bytes);
      raw::memcpy(host.data(), remote.data(), bytes);
      EXPECT_TRUE(same_bytes(host, source));
    }
  }
}

TEST_P(Pins, SmallCopiesNoticeAPinThatCameAfterTheLastCopy) {
  constexpr std::size_t kBytes = 12 * kKiB;
  Mirror host(ordinary_host(), kBytes, 1);
  Mirror remote(place(), kBytes, 2);
  remote.buffer.copy_from_host(host.at(0), 0, 1);
  const ScopedPin pin(host.at(0), kBytes / 3, device());
  remote.buffer.copy_from_host(host.at(0), 0, kBytes / 2);
  remote.expect_copy(host.model, 0, 0, kBytes / 2);
  EXPECT_TRUE(remote.matches());

  remote.buffer.copy_to_host(host.at(1), 0, kBytes - 1);
  host.expect_copy(remote.model, 0, 1, kBytes - 1);
  EXPECT_TRUE(host.matches());

  raw::memcpy_async(remote.at(5), host.at(0), kBytes - 5, remote.buffer.stream());
  remote.buffer.stream().synchronize();
  remote.expect_copy(host.model, 0, 5, kBytes - 5);
  EXPECT_TRUE(remote.matches());
}

TEST_P(Pins, PinnedMemoryCostsWhatWasAskedFor) {
  for (const std::size_t bytes : {33 * kMiB + 1, 70 * kMiB}) {
    const Pool pool(device(), {.kind = MemoryKind::pinned});
    const DeviceMemory buffer(bytes, device(), {.pool = pool});
    EXPECT_LE(pool.stats().reserved_bytes, bytes + 4 * kMiB);
  }
}

}  // namespace
}  // namespace memlane::testing
