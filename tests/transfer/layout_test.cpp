// Batches and strided copies, at random, against a model on the host.
#include <cstring>
#include <numeric>

#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

using Random = std::minstd_rand;

/// Where a copy's elements lie in a buffer.
struct Layout {
  std::size_t start = 0;
  std::vector<Axis> axes;

  [[nodiscard]] StridedView in(const Mirror& mirror, std::size_t element_bytes) const {
    return {mirror.buffer.view(start, mirror.model.size() - start), element_bytes, axes};
  }

  /// Of every element, in row-major order.
  [[nodiscard]] std::vector<std::size_t> offsets() const {
    std::vector<std::size_t> all = {start};
    for (const Axis& axis : axes) {
      std::vector<std::size_t> finer;
      finer.reserve(all.size() * axis.extent);
      for (const std::size_t offset : all) {
        for (std::size_t i = 0; i < axis.extent; ++i)
          finer.push_back(offset + i * axis.stride_bytes);
      }
      all = std::move(finer);
    }
    return all;
  }

  [[nodiscard]] Bytes gather(const Bytes& from, std::size_t element_bytes) const {
    Bytes packed;
    for (const std::size_t offset : offsets()) {
      packed.insert(packed.end(), &from[offset], &from[offset] + element_bytes);
    }
    return packed;
  }

  void scatter(const Bytes& packed, Bytes& to, std::size_t element_bytes) const {
    const std::uint8_t* next = packed.data();
    for (const std::size_t offset : offsets()) {
      std::memcpy(&to[offset], std::exchange(next, next + element_bytes), element_bytes);
    }
  }
};

/// The axes nest in any order, with or without gaps. Some repeat their elements if `broadcast`.
Layout random_layout(Random& random, const std::vector<std::size_t>& extents,
                     std::size_t element_bytes, bool broadcast) {
  const std::size_t unit = random() % 2 == 0 ? 1 : 16;
  Layout layout = {random() % 5 * unit, std::vector<Axis>(extents.size())};
  std::vector<std::size_t> inner_first(extents.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (random() % 3 == 0) std::shuffle(inner_first.begin(), inner_first.end(), random);
  std::size_t stride = element_bytes;
  for (const std::size_t axis : inner_first) {
    if (random() % 2 == 0) stride += unit;
    layout.axes[axis] = {extents[axis], broadcast && random() % 4 == 0 ? 0 : stride};
    stride *= std::max<std::size_t>(extents[axis], 1);
  }
  return layout;
}

/// At most 256 elements, of any rank.
std::vector<std::size_t> random_extents(Random& random) {
  std::vector<std::size_t> extents(random() % (StridedView::kMaxRank + 1));
  const std::size_t most = extents.size() <= 2 ? 16 : extents.size() <= 4 ? 4 : 2;
  for (std::size_t& extent : extents) extent = random() % 40 == 0 ? 0 : 1 + random() % most;
  return extents;
}

/// Holds any layout of those extents, with elements of up to 24 bytes.
constexpr std::size_t kLayoutBytes = 16 * kKiB;

std::vector<Mirror> mirror_in_every_place(std::size_t bytes, std::size_t seed) {
  std::vector<Mirror> mirrors;
  for (const Endpoint& place : every_place()) mirrors.emplace_back(place, bytes, seed++);
  return mirrors;
}

class Layouts : public TransferTest {
 protected:
  static void with_and_without_kernels(const std::function<void()>& body) {
    body();
    if (!on_gpu()) return;
    SCOPED_TRACE("without kernels");
    set_transfer_settings(kWithoutKernels);
    body();
  }

  /// Copies pieces of those sizes from and to any of the mirrors, by one of the four calls.
  static void check_batch(Random& random, const std::vector<std::size_t>& sizes,
                          std::span<Mirror> targets, std::span<const Mirror> sources) {
    std::vector<Copy> copies;
    std::vector<raw::Copy> raw_copies;
    std::size_t offset = 0;
    for (const std::size_t bytes : sizes) {
      Mirror& to = targets[random() % targets.size()];
      const Mirror& from = sources[random() % sources.size()];
      std::size_t from_offset = random() % (from.model.size() - bytes);
      offset += random() % 3;
      if (random() % 3 == 0) {
        offset += -offset % 16;
        from_offset -= from_offset % 16;
      }
      copies.push_back({to.buffer.view(offset, bytes), from.buffer.view(from_offset, bytes)});
      raw_copies.push_back({to.at(offset), from.at(from_offset), bytes});
      to.expect_copy(from.model, from_offset, offset, bytes);
      offset += bytes;
    }
    const Stream stream(device());
    const std::size_t call = random() % 4;
    Task task;
    if (call == 0) copy_batch(copies);
    if (call == 1) task = copy_batch_async(copies, {.stream = stream});
    if (call == 2) raw::memcpy_batch(raw_copies);
    if (call == 3) raw::memcpy_batch_async(raw_copies, stream);
    // The lists are not needed once the call has returned.
    std::ranges::fill(copies, Copy{});
    std::ranges::fill(raw_copies, raw::Copy{});
    stream.synchronize();
    EXPECT_EQ(task.bytes_done(), call == 1 ? std::reduce(sizes.begin(), sizes.end()) : 0);
    for (const Mirror& target : targets) {
      EXPECT_TRUE(target.matches()) << sizes.size() << " copies by call " << call;
    }
  }

  static std::vector<std::size_t> small_sizes(Random& random, std::size_t count) {
    std::vector<std::size_t> sizes(count);
    for (std::size_t& bytes : sizes) bytes = random() % (random() % 40 == 0 ? 5000 : 70);
    return sizes;
  }

  static void check_strided(Mirror& to, const Layout& written, const Mirror& from,
                            const Layout& read, std::size_t element_bytes) {
    const StridedView target = written.in(to, element_bytes);
    const StridedView source = read.in(from, element_bytes);
    const Bytes elements = read.gather(from.model, element_bytes);
    const Task task = target.copy_from_async(source);
    task.wait();
    EXPECT_EQ(task.bytes_done(), elements.size());
    written.scatter(elements, to.model, element_bytes);
    EXPECT_TRUE(to.matches()) << source << " to " << target;
  }
};
MEMLANE_TEST_ON(Layouts, every_distinct_kind());

TEST_P(Layouts, BatchesOfEveryLengthAroundALaunch) {
  Random random(1);
  std::array targets = {Mirror(place(), 256 * kKiB, 1)};
  with_and_without_kernels([&] {
    for (const MemoryKind memory : {MemoryKind::device, MemoryKind::pinned, MemoryKind::host}) {
      const std::array sources = {Mirror({device(), memory}, 16 * kKiB, 2)};
      for (const std::size_t count : {0, 1, 2, 167, 168, 169, 520}) {
        check_batch(random, small_sizes(random, count), targets, sources);
      }
    }
  });
}

TEST_P(Layouts, BatchesMixSmallAndLargeCopies) {
  Random random(2);
  std::array targets = {Mirror(place(), 4 * kMiB, 1)};
  const std::array sources = {Mirror({device(), MemoryKind::device}, 2 * kMiB, 2),
                              Mirror(ordinary_host(), 2 * kMiB, 3)};
  for (int round = 0; round < 2; ++round) {
    check_batch(random, {5, kMiB - 1, 0, kMiB, 300 * kKiB + 1, kMiB + 1, 7}, targets, sources);
  }
}

TEST_P(Layouts, StridedCopiesFromEveryPlaceMatchTheModel) {
  Random random(3);
  Mirror target(place(), kLayoutBytes, 1);
  const std::vector<Mirror> sources = mirror_in_every_place(kLayoutBytes, 2);
  with_and_without_kernels([&] {
    for (std::size_t round = 0; round < 80 && !HasFailure(); ++round) {
      const std::size_t element_bytes = std::array{1, 2, 3, 4, 8, 16, 24}.at(random() % 7);
      const std::vector<std::size_t> extents = random_extents(random);
      const Layout written = random_layout(random, extents, element_bytes, false);
      const Layout read = random_layout(random, extents, element_bytes, true);
      // One copy in three overlaps.
      check_strided(target, written, round % 3 == 0 ? target : sources[random() % sources.size()],
                    read, element_bytes);
    }
  });
}

TEST_P(Layouts, StridedViewsPackToAndFromTheHost) {
  Random random(4);
  Mirror mirror(place(), kLayoutBytes, 1);
  with_and_without_kernels([&] {
    for (std::size_t round = 0; round < 30 && !HasFailure(); ++round) {
      const std::size_t element_bytes = 1 + random() % 24;
      const std::vector<std::size_t> extents = random_extents(random);
      const Layout written = random_layout(random, extents, element_bytes, false);
      const StridedView target = written.in(mirror, element_bytes);
      const Bytes packed = noise(target.size_bytes(), round);
      round % 2 ? target.copy_from_host(packed.data())
                : target.copy_from_host_async(packed.data()).wait();
      written.scatter(packed, mirror.model, element_bytes);
      EXPECT_TRUE(mirror.matches()) << target;

      const Layout read = random_layout(random, extents, element_bytes, true);
      const StridedView source = read.in(mirror, element_bytes);
      Mirror host(ordinary_host(), packed.size() + 2 * kGuardBytes, 2);
      round % 2 ? source.copy_to_host(host.at(kGuardBytes))
                : source.copy_to_host_async(host.at(kGuardBytes)).wait();
      host.expect_copy(read.gather(mirror.model, element_bytes), 0, kGuardBytes, packed.size());
      EXPECT_TRUE(host.matches()) << source;
    }
  });
}

class LargeLayouts : public Layouts {};
MEMLANE_TEST_ON(LargeLayouts, every_backend());

TEST_P(LargeLayouts, BatchesMixEveryKindAndDevice) {
  Random random(5);
  std::vector<Mirror> targets = mirror_in_every_place(128 * kKiB, 1);
  const std::vector<Mirror> sources = mirror_in_every_place(16 * kKiB, 20);
  with_and_without_kernels([&] {
    for (int round = 0; round < 6; ++round) {
      check_batch(random, small_sizes(random, 300), targets, sources);
    }
  });
}

TEST_P(LargeLayouts, BatchesOfPageableMemoryWrapTheRing) {
  Random random(6);
  std::array remote = {Mirror(place(), 2 * kMiB, 1)};
  std::array host = {Mirror(ordinary_host(), 2 * kMiB, 2)};
  with_and_without_kernels([&] {
    check_batch(random, std::vector<std::size_t>(400, 4099), remote, host);
    check_batch(random, std::vector<std::size_t>(40, 40'001), host, remote);
  });
}

TEST_P(LargeLayouts, PitchedImagesAndVolumesWrapTheRing) {
  struct Shape {
    std::size_t row_bytes, rows, planes;
  };
  Mirror remote(place(), 2 * kMiB, 1);
  Mirror host(ordinary_host(), 2 * kMiB, 2);
  with_and_without_kernels([&] {
    // The last has rows that are longer than the ring.
    for (const Shape& shape : {Shape{1001, 900, 1}, {4096, 30, 9}, {300'001, 2, 2}}) {
      const auto copy = [&](Mirror& to, std::size_t to_gap, const Mirror& from, std::size_t gap) {
        const auto layout = [&](std::size_t padding) {
          const std::size_t pitch = shape.row_bytes + padding;
          return Layout{0, {{shape.planes, pitch * shape.rows + padding}, {shape.rows, pitch}}};
        };
        const auto pitched = [&](const Mirror& mirror, const std::vector<Axis>& axes) {
          return shape.planes == 1
                     ? StridedView::pitched(mirror.buffer, shape.row_bytes, axes[1])
                     : StridedView::pitched(mirror.buffer, shape.row_bytes, axes[1], axes[0]);
        };
        pitched(to, layout(to_gap).axes).copy_from(pitched(from, layout(gap).axes));
        layout(to_gap).scatter(layout(gap).gather(from.model, shape.row_bytes), to.model,
                               shape.row_bytes);
        EXPECT_TRUE(to.matches()) << "rows of " << shape.row_bytes << " to " << to.buffer;
      };
      copy(remote, 512, host, 3);
      copy(host, 7, remote, 16);
    }
  });
}

TEST_P(LargeLayouts, SlicesOfTensorsCopyTheirElements) {
  std::vector<int> values(4 * 5 * 6);
  std::iota(values.begin(), values.end(), 0);
  const Tensor<int, 3> cube({4, 5, 6}, device());
  MemoryView(cube).copy_from_host(values);
  const StridedView part = cube.slice(0, 1, 4, 2).select(1, 3).slice(1, 2, 5);
  EXPECT_TRUE(std::ranges::equal(part.axes(), std::array{Axis{2, 240}, Axis{3, 4}}));
  EXPECT_EQ(part.memory().data(), cube.data() + 50);
  EXPECT_EQ(part.memory().size_bytes(), 252U);
  EXPECT_EQ(cube.slice(2, 6, 6).size_bytes(), 0U);

  const AnyTensor packed = Tensor<int, 2>({2, 3}, device());
  packed.strided().copy_from(part);
  std::array<int, 4> back{};
  packed.slice(1, 1, 3).copy_to_host(back.data());
  EXPECT_EQ(back, (std::array{51, 52, 111, 112}));
}

TEST(StridedViews, PrintTheirShapeAndMemory) {
  const StridedView view(DeviceMemory(76, Device::cpu(), "x"), 4, {{2, 64}, {3, 4}});
  EXPECT_EQ(::testing::PrintToString(view),
            "StridedView([2, 3] of 4 bytes, strides [64, 4], in 'x' (76 bytes on cpu))");
  EXPECT_EQ(StridedView().size_bytes(), 0U);
}

}  // namespace
}  // namespace memlane::testing
