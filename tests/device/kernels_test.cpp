// The library's kernels. On the CPU their threads run one by one, where the sanitizers see every
// access; chunks come straight from the driver, so that compute-sanitizer knows their exact bounds.
#include <algorithm>
#include <cstring>
#include <deque>
#include <random>

#include "device/cuda/kernels/copy_segments.hpp"
#include "device/cuda/kernels/copy_strided.hpp"
#include "device/cuda/kernels/fill.hpp"
#include "device/gpu.hpp"
#include "kit/chunk.hpp"
#include "kit/rig.hpp"
#include "kit/sanitizers.hpp"

#if MEMLANE_UNDER_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(pointer, bytes) static_cast<void>(0)
#endif

namespace memlane::testing {
namespace {

namespace cuda = detail::cuda;
using detail::Address;
using detail::PatternFill;
using detail::Segment;
using detail::StridedCopy;
using Bytes = std::vector<std::uint8_t>;

constexpr std::size_t kWord = cuda::kWordBytes;
constexpr std::uint8_t kGuard = 0xee;
/// Around a word, two words, a block of a fill and a slice of a copy.
constexpr std::array<std::size_t, 14> kSizes = {1,  2,  15, 16, 17, 30,   31,
                                                32, 33, 47, 48, 62, 4113, 16 * kKiB + 49};

class ThreadByThread final : public detail::Kernels {
 public:
  void copy_segments(std::span<const Segment> segments, NativeStream /*stream*/) const override {
    for (const Segment& segment : segments) {
      // The slice too many stands for those that a larger segment of the launch brings.
      run(cuda::copy_segment_thread, segment, cuda::slices_of(segment.bytes) + 1);
    }
  }

  void fill(const PatternFill& fill, NativeStream /*stream*/) const override {
    const cuda::WordFill plan = cuda::plan_fill(fill);
    run(cuda::fill_thread, plan, cuda::blocks_of(plan));
  }

  void copy_strided(const StridedCopy& copy, NativeStream /*stream*/) const override {
    const cuda::StridedWords plan = cuda::plan_strided_copy(copy);
    run(cuda::copy_strided_thread, plan, cuda::blocks_of(plan));
  }

 private:
  template <typename Thread, typename Argument>
  static void run(Thread thread, const Argument& argument, std::uint64_t blocks) {
    for (std::uint32_t block = 0; block < blocks; ++block) {
      for (std::uint32_t index = 0; index < cuda::kBlockThreads; ++index) {
        thread(argument, block, index);
      }
    }
  }
};

class KernelTest : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    gpu_ = detail::Gpu::of(detail::Access::backend(device()));
    kernels_ = gpu_ != nullptr ? gpu_->kernels() : &thread_by_thread_;
    if (kernels_ == nullptr) GTEST_SKIP() << "the kernels were not built or not loaded";
    stream_ = Stream(device());
  }

  Bytes random_bytes(std::size_t count) {
    Bytes bytes(count + sizeof(std::uint64_t));
    for (std::size_t at = 0; at < count; at += sizeof(std::uint64_t)) {
      const std::uint64_t value = random_();
      std::memcpy(&bytes[at], &value, sizeof value);
    }
    bytes.resize(count);
    return bytes;
  }

  /// The address of a copy of `bytes`, which starts `lead` bytes into a chunk and ends with it.
  Address place(const Bytes& bytes, std::size_t lead = 0) {
    std::uint8_t* start = chunks_.emplace_back(device(), lead + bytes.size(), kind()).data() + lead;
    if (gpu_ != nullptr) {
      gpu_->copy({start}, {bytes.data()}, bytes.size(), stream_.native());
      stream_.synchronize();
    } else {
      std::memcpy(start, bytes.data(), bytes.size());
      ASAN_POISON_MEMORY_REGION(start - lead, lead);
    }
    return reinterpret_cast<Address>(start);
  }

  /// Adds `bytes` to an image, `lead` bytes into a word and between guards; gives their offset.
  static std::size_t append(Bytes& image, const Bytes& bytes, std::size_t lead) {
    const std::size_t offset = (image.size() / kWord + 2) * kWord + lead;
    image.resize(offset + bytes.size() + kWord, kGuard);
    std::memcpy(&image[offset], bytes.data(), bytes.size());
    return offset;
  }

  [[nodiscard]] ::testing::AssertionResult matches(Address address, const Bytes& image) const {
    const Bytes found = read_back(stream_, reinterpret_cast<void*>(address), image.size());
    if (found == image) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure()
           << "byte " << std::ranges::mismatch(found, image).in1 - found.begin() << " is wrong";
  }

  /// Runs segments whose destinations are offsets into `image`.
  void expect_segments_make(const Bytes& image, std::vector<Segment> segments) {
    const Address start = place(Bytes(image.size(), kGuard));
    for (Segment& segment : segments) segment.to += start;
    kernels_->copy_segments(segments, stream_.native());
    EXPECT_TRUE(matches(start, image));
  }

  /// Gives `copy` ends that hold just the bytes it names, `lead` bytes into a word, and runs it.
  void expect_strided_copy(StridedCopy copy, std::size_t lead) {
    std::vector<std::int64_t> to;
    std::vector<std::int64_t> from;
    for (std::uint64_t at = copy.begin; at < copy.begin + copy.bytes; ++at) {
      to.push_back(offset_of(copy, copy.to_strides, at));
      from.push_back(offset_of(copy, copy.from_strides, at));
    }
    const auto [to_first, to_last] = std::ranges::minmax(to);
    const auto [from_first, from_last] = std::ranges::minmax(from);
    const Bytes source = random_bytes(from_last - from_first + 1);
    Bytes image(to_last - to_first + 1 + 2 * kWord, kGuard);
    const Address start = place(image, lead);
    for (std::size_t at = 0; at < to.size(); ++at) {
      image[kWord + to[at] - to_first] = source[from[at] - from_first];
    }
    copy.to = start + kWord - to_first;
    copy.from = place(source, lead) - from_first;
    kernels_->copy_strided(copy, stream_.native());
    EXPECT_TRUE(matches(start, image)) << "runs of " << copy.run_bytes << " on " << copy.rank
                                       << " axes, from " << copy.begin << ", lead " << lead;
  }

  static std::int64_t offset_of(const StridedCopy& copy, const std::uint64_t* strides,
                                std::uint64_t byte) {
    std::uint64_t offset = byte % copy.run_bytes;
    std::uint64_t run = byte / copy.run_bytes;
    for (std::uint32_t axis = copy.rank; axis-- > 0; run /= copy.extents[axis]) {
      offset += run % copy.extents[axis] * strides[axis];
    }
    return static_cast<std::int64_t>(offset);
  }

  ThreadByThread thread_by_thread_;
  detail::Gpu* gpu_ = nullptr;
  const detail::Kernels* kernels_ = nullptr;
  Stream stream_;
  std::deque<Chunk> chunks_;
  std::mt19937_64 random_{1};
};

using Kernel = KernelTest;

TEST_P(Kernel, CopiesSegmentsAtEveryPairOfMisalignments) {
  Bytes image;
  std::vector<Segment> segments;
  for (std::size_t from_lead = 0; from_lead < kWord; ++from_lead) {
    for (const std::size_t size : kSizes) {
      const Bytes bytes = random_bytes(size);
      const Address from = place(bytes, from_lead);
      for (std::size_t to_lead = 0; to_lead < kWord; ++to_lead) {
        segments.push_back({append(image, bytes, to_lead), from, size});
      }
    }
  }
  expect_segments_make(image, segments);
}

TEST_P(Kernel, CopiesTheLargestSegmentBesideTheSmallest) {
  constexpr std::size_t kLargest = detail::Kernels::kLargestSegment;
  Bytes image;
  std::vector<Segment> segments;
  for (const std::size_t size : {std::size_t{1}, kLargest, kLargest - 1}) {
    const Bytes bytes = random_bytes(size);
    segments.push_back({append(image, bytes, 0), place(bytes, size % kWord), size});
  }
  expect_segments_make(image, segments);
}

TEST_P(Kernel, FillsAPatternAtEveryMisalignment) {
  Bytes image;
  std::vector<PatternFill> fills;
  for (std::size_t lead = 0; lead < kWord; ++lead) {
    for (const std::size_t size : kSizes) {
      Bytes bytes = random_bytes(kWord);
      PatternFill& fill = fills.emplace_back();
      std::ranges::copy(bytes, fill.pattern);
      bytes.resize(size);
      for (std::size_t at = kWord; at < size; ++at) bytes[at] = bytes[at - kWord];
      fill.to = append(image, bytes, lead);
      fill.bytes = size;
    }
  }
  const Address start = place(Bytes(image.size(), kGuard));
  for (PatternFill& fill : fills) {
    fill.to += start;
    kernels_->fill(fill, stream_.native());
  }
  EXPECT_TRUE(matches(start, image));
}

TEST_P(Kernel, CopiesStridesOfEveryRankInEveryWidthOfWord) {
  for (std::uint64_t word = 1; word <= kWord; word *= 2) {
    for (std::uint32_t rank = 0; rank <= StridedCopy::kMaxRank; ++rank) {
      StridedCopy copy{};
      copy.rank = rank;
      copy.run_bytes = word * (rank < 2 ? 1031 : 1 + random_() % 5);
      std::uint64_t total = copy.run_bytes;
      std::uint64_t to_span = copy.run_bytes;
      std::uint64_t from_span = copy.run_bytes;
      for (std::uint32_t axis = 0; axis < rank; ++axis) copy.extents[axis] = 1 + random_() % 4;
      // The source is padded and in part reversed; the destination is padded and transposed.
      for (std::uint32_t axis = 0, inner = rank - 1; axis < rank; ++axis, --inner) {
        copy.to_strides[axis] = to_span + word;
        to_span = copy.to_strides[axis] * copy.extents[axis];
        copy.from_strides[inner] = inner == 1 ? -(from_span + word) : from_span + word;
        from_span = (from_span + word) * copy.extents[inner];
        total *= copy.extents[axis];
      }
      copy.bytes = total;
      expect_strided_copy(copy, word % kWord);
      copy.begin = random_() % (total / word) * word;
      copy.bytes = (1 + random_() % ((total - copy.begin) / word)) * word;
      expect_strided_copy(copy, word % kWord);
    }
  }
}

TEST_P(Kernel, NarrowsTheWordForAnyOneOddNumber) {
  const StridedCopy aligned{0, 0, 16, 128, 32, 1, {9}, {48}, {64}};
  for (std::size_t odd = 0; odd < 5; ++odd) {
    StridedCopy copy = aligned;
    ++*std::array{&copy.begin, &copy.bytes, &copy.run_bytes, &copy.to_strides[0],
                  &copy.from_strides[0]}[odd];
    expect_strided_copy(copy, 0);
  }
  expect_strided_copy(aligned, 1);
}

TEST_P(Kernel, CopiesPartsOfASequenceBeyondThirtyTwoBits) {
  constexpr std::uint64_t kFar = std::uint64_t{1} << 32;
  expect_strided_copy({0, 0, kFar - 1001, 3000, 7, 2, {kFar, 5}, {35, 7}, {64, 9}}, 0);
  expect_strided_copy({0, 0, 48 * kFar, 4800, 48, 1, {2 * kFar}, {48}, {64}}, 0);
  expect_strided_copy({0, 0, 1, 3000, 3, 2, {2, kFar}, {3 * kFar, 3}, {5 * kFar, 5}}, 0);
  expect_strided_copy({0, 0, 1, 3000, kFar + 1, 0, {}, {}, {}}, 0);
}

MEMLANE_TEST_ON(Kernel, (std::vector<Target>{{DeviceType::cpu, MemoryKind::host},
                                             {DeviceType::cuda, MemoryKind::device},
                                             {DeviceType::cuda, MemoryKind::pinned},
                                             {DeviceType::cuda, MemoryKind::managed}}));

using HugeRange = KernelTest;

TEST_P(HugeRange, IsFilledToItsLastByte) {
  constexpr std::size_t kBytes = 4 * kGiB + kMiB;
  if (on_fake_driver() || device().mem_info().free < 2 * kBytes) {
    GTEST_SKIP() << "needs a real GPU with 9 GiB free";
  }
  const Chunk chunk(device(), kBytes);
  queue_fill(stream_, chunk.data(), kGuard, kBytes);
  PatternFill fill{reinterpret_cast<Address>(chunk.data()) + 1, kBytes - 2, {}};
  std::ranges::fill(fill.pattern, 7);
  kernels_->fill(fill, stream_.native());
  EXPECT_TRUE(holds(stream_, chunk.data(), kGuard, 1));
  EXPECT_TRUE(holds(stream_, chunk.data() + 1, 7, kMiB));
  EXPECT_TRUE(holds(stream_, chunk.data() + kBytes - 2 * kMiB, 7, 2 * kMiB - 1));
  EXPECT_TRUE(holds(stream_, chunk.data() + kBytes - 1, kGuard, 1));
}

MEMLANE_TEST_ON(HugeRange, gpu_only());

}  // namespace
}  // namespace memlane::testing
