// Typed and untyped tensors, and the conversions between them and buffers.
#include <memlane/tensor.hpp>

#include <array>
#include <complex>
#include <cstdint>
#include <limits>
#include <set>
#include <sstream>

#include "memory/buffer_checks.hpp"

// A moved-from tensor is documented to be empty, and a failed conversion to leave it alone.
// NOLINTBEGIN(bugprone-use-after-move)
namespace memlane::testing {
namespace {

using Matrix = Tensor<float, 2>;
using Shape = std::vector<std::size_t>;

constexpr std::size_t kMax = std::numeric_limits<std::size_t>::max();

struct alignas(512) Wide {
  int value;
};

static_assert(std::is_trivially_copyable_v<TensorView<float, 3>>);
static_assert(sizeof(TensorView<float, 3>) == 4 * sizeof(void*));
static_assert(std::is_convertible_v<TensorView<float, 2>, TensorView<const float, 2>>);
static_assert(!std::is_convertible_v<TensorView<const float, 2>, TensorView<float, 2>>);
static_assert(!std::is_copy_constructible_v<Matrix> && !std::is_copy_constructible_v<AnyTensor>);
static_assert(!std::is_constructible_v<AnyTensor, Tensor<Wide, 1>>);
static_assert(ElementTypeOf<long long>::value == ElementType::int64);  // NOLINT(google-runtime-int)

template <typename T>
ElementType round_trip(const std::string& name) {
  AnyTensor any = Tensor<T, 1>({3}, Device::cpu());
  const ElementType type = any.element_type();
  EXPECT_EQ(to_string(type), name);
  EXPECT_EQ(element_size(type), sizeof(T)) << name;
  EXPECT_EQ((Tensor<T, 1>(std::move(any)).size()), 3) << name;
  return type;
}

TEST(ElementTypes, EachHasItsOwnNameAndSize) {
  const std::set types = {round_trip<bool>("bool"),
                          round_trip<std::int8_t>("int8"),
                          round_trip<std::int16_t>("int16"),
                          round_trip<std::int32_t>("int32"),
                          round_trip<std::int64_t>("int64"),
                          round_trip<std::uint8_t>("uint8"),
                          round_trip<std::uint16_t>("uint16"),
                          round_trip<std::uint32_t>("uint32"),
                          round_trip<std::uint64_t>("uint64"),
                          round_trip<Float8E4M3>("float8_e4m3"),
                          round_trip<Float8E5M2>("float8_e5m2"),
                          round_trip<Float16>("float16"),
                          round_trip<BFloat16>("bfloat16"),
                          round_trip<float>("float32"),
                          round_trip<double>("float64"),
                          round_trip<std::complex<float>>("complex64"),
                          round_trip<std::complex<double>>("complex128")};
  EXPECT_EQ(types.size(), 17);
  EXPECT_TRUE(fails_with<std::invalid_argument>(
      [] { return AnyTensor({1}, static_cast<ElementType>(99), Device::cpu()); }, {"type 99"}));
}

TEST(TensorShape, TakesExtentsOfAnyIntegerType) {
  const Device cpu = Device::cpu();
  const Tensor<char, 3> mixed({std::int8_t{2}, 3U, std::int64_t{4}}, cpu);
  EXPECT_EQ(mixed.shape(), (std::array<std::size_t, 3>{2, 3, 4}));
  EXPECT_EQ((Tensor<int, 3>(mixed.shape(), cpu).size()), 24);
  EXPECT_EQ((Tensor<int, 1>(5, cpu, {.name = "x"}).extent(0)), 5);
  EXPECT_EQ(AnyTensor({2, std::size_t{3}}, ElementType::int16, cpu, "x").size_bytes(), 12);
  EXPECT_EQ(AnyTensor(std::vector{2, 3}, ElementType::int16, cpu).shape(), (Shape{2, 3}));
  EXPECT_TRUE(fails_with<std::out_of_range>([&] { return mixed.extent(3); }, {"axis 3"}));
}

TEST(TensorShape, RankZeroHoldsOneElement) {
  Tensor<int, 0> scalar({}, Device::cpu());
  scalar() = 7;
  EXPECT_EQ(scalar.view()(), 7);
  const AnyTensor any = std::move(scalar);
  EXPECT_EQ(any.size(), 1);
  EXPECT_EQ(any.at<int>(), 7);
  EXPECT_EQ(scalar.view().size(), 0);
  EXPECT_THROW(scalar(), std::out_of_range);
}

TEST(TensorShape, IsPrinted) {
  Matrix matrix({2, 3}, Device::cpu(), "x");
  std::ostringstream out;
  out << matrix << ' ';
  out << AnyTensor(std::move(matrix)) << ' ' << Matrix();
  EXPECT_EQ(out.str(),
            "Tensor('x', [2, 3], 24 bytes on cpu) AnyTensor('x', float32[2, 3], 24 bytes on cpu) "
            "Tensor([0, 0], 0 bytes on cpu)");
}

class Tensors : public BackendTest {
 protected:
  static constexpr std::array<float, 6> kValues = {0, 1, 2, 10, 11, 12};

  static Matrix matrix() {
    Matrix result({2, 3}, device(), {.name = "x", .kind = kind()});
    result.memory().copy_from_host(kValues);
    return result;
  }
  static bool has_the_values(const MemoryView& view) {
    std::array<float, 6> host{};
    view.copy_to_host(host);
    return host == kValues;
  }
};
MEMLANE_TEST_ON(Tensors, every_kind());

TEST_P(Tensors, ConversionsKeepAddressNameAndDevice) {
  Matrix typed = matrix();
  const void* address = typed.data();

  AnyTensor any = std::move(typed);
  EXPECT_EQ(typed.size(), 0);
  EXPECT_EQ(typed.extent(0), 0);
  EXPECT_EQ(any.element_type(), ElementType::float32);
  EXPECT_EQ(any.shape(), (Shape{2, 3}));
  EXPECT_EQ(any.data<float>(), address);

  typed = std::move(any);
  EXPECT_EQ(any.data(), nullptr);
  EXPECT_EQ(typed.extent(1), 3);
  any = AnyTensor(DeviceMemory(std::move(typed)), {6}, ElementType::float32);
  const Matrix last(DeviceMemory(std::move(any)), {3, 2});

  EXPECT_EQ(any.size(), 0);
  EXPECT_EQ(last.data(), address);
  EXPECT_EQ(last.name(), "x");
  EXPECT_EQ(last.device(), device());
  EXPECT_TRUE(has_the_values(last));
}

TEST_P(Tensors, WrongTypeRankOrSizeLeavesTheSourceAlone) {
  using std::invalid_argument;
  AnyTensor any = matrix();
  EXPECT_TRUE(fails_with<invalid_argument>([&] { return Tensor<int, 2>(std::move(any)); },
                                           {"'x'", "float32[2, 3]", "int32"}));
  EXPECT_TRUE(
      fails_with<invalid_argument>([&] { return Tensor<float, 3>(std::move(any)); }, {"rank 3"}));
  EXPECT_TRUE(fails_with<invalid_argument>([&] { return any.data<double>(); }, {"float64"}));
  EXPECT_TRUE(fails_with<invalid_argument>([&] { return any.view<float, 1>(); }, {"rank 1"}));
  EXPECT_TRUE(fails_with<invalid_argument>([&] { return any.at<float>(0); }, {"rank 1"}));
  EXPECT_EQ(any.shape(), (Shape{2, 3}));

  DeviceMemory memory(std::move(any));
  EXPECT_TRUE(fails_with<invalid_argument>(
      [&] {
        return Matrix(std::move(memory), {2, 2});
      },
      {"16 bytes", "'x' (24 bytes"}));
  EXPECT_TRUE(fails_with<invalid_argument>(
      [&] { return AnyTensor(std::move(memory), {6}, ElementType::int64); }, {"48 bytes"}));
  EXPECT_TRUE(has_the_values(memory));
}

TEST_P(Tensors, IndexOnTheHostOnlyWhereItCanReach) {
  Matrix typed = matrix();
  if (!typed.memory().is_host_accessible()) {
    EXPECT_TRUE(fails_with<std::invalid_argument>([&] { return typed(0, 0); }, {"'x'", "cuda:0"}));
    typed = std::move(typed).move_to(Device::cpu());
  }
  EXPECT_EQ(typed(1, 2), 12);
  typed(0, 1U) = 5;
  const TensorView<const float, 2> view = typed.view();
  EXPECT_EQ(view(0, 1), 5);
  EXPECT_EQ(view(1, 0), 10);
  EXPECT_EQ(view.size(), 6);
  EXPECT_TRUE(fails_with<std::out_of_range>([&] { return typed(0, 3); }, {"[0, 3]", "[2, 3]"}));
  EXPECT_TRUE(fails_with<std::out_of_range>([&] { return typed(-1, 0); }, {"-1"}));

  const AnyTensor any = std::move(typed);
  EXPECT_EQ(any.at<float>(1, 1), 11);
  EXPECT_EQ((any.view<float, 2>()(0, 1)), 5);
  EXPECT_TRUE(fails_with<std::out_of_range>([&] { return any.at<float>(2, 0); }, {"[2, 0]"}));
}

TEST_P(Tensors, CopiesKeepShapeAndValues) {
  const Matrix typed = matrix();
  const Matrix copy = typed.copy();
  EXPECT_NE(copy.data(), typed.data());
  EXPECT_EQ(copy.shape(), typed.shape());
  EXPECT_TRUE(has_the_values(copy));

  const AnyTensor moved = AnyTensor(matrix()).copy().move_to(Device::cpu());
  EXPECT_EQ(moved.at<float>(1, 2), 12);
  if (on_gpu()) {
    EXPECT_EQ(typed.copy_to(Device::cpu())(1, 0), 10);
    EXPECT_TRUE(has_the_values(moved.copy_to(device(), "back")));
  }
}

TEST_P(Tensors, NegativeOrWrappingExtentsAreRefused) {
  const Pool pool(device(), {.kind = kind()});
  const BufferOptions options = {.name = "y", .pool = pool};
  constexpr std::size_t kHalf = std::size_t{1} << 32;
  Matrix kept = matrix();
  const auto refused = [](const auto& call, const std::string& why) {
    return fails_with<std::invalid_argument>(call, {"Tensor", why});
  };
  EXPECT_TRUE(refused([&] { kept = Matrix({2, -3}, device(), options); }, "-3"));
  EXPECT_TRUE(refused([&] { kept = Matrix({1, kMax / 4 + 1}, device(), options); }, "overflows"));
  EXPECT_TRUE(refused([&] { kept = Matrix({kHalf, kHalf}, device(), options); }, "'y'"));
  EXPECT_TRUE(refused([&] { return AnyTensor({-1}, ElementType::int8, device(), options); }, "-1"));
  EXPECT_TRUE(refused(
      [&] {
        return AnyTensor({kHalf, kHalf}, ElementType::int8, device(), options);
      },
      "overflows"));
  EXPECT_TRUE(has_the_values(kept));
  EXPECT_EQ(pool.stats().allocations, 0);
  EXPECT_EQ((Tensor<int, 3>({kMax, kMax, 0}, device(), options).size()), 0);
}

TEST_P(Tensors, OverAlignedElementsAreAligned) {
  const Pool pool(device(), {.kind = kind()});
  const auto is_aligned = [](const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer) % alignof(Wide) == 0;
  };
  const Tensor<int, 1> narrow({1}, device(), {.pool = pool});
  const Tensor<Wide, 1> wide({3}, device(), {.pool = pool});
  const DeviceMemory spacer(4, Device::cpu());
  EXPECT_TRUE(is_aligned(wide.data()));
  EXPECT_TRUE(is_aligned(wide.copy().data()));
  EXPECT_TRUE(is_aligned(wide.copy().move_to(Device::cpu()).data()));
  EXPECT_THROW((Tensor<Wide, 1>({1}, device(), {.pool = pool, .alignment = 3})),
               std::invalid_argument);

  // Blocks of 256 bytes in between put some of these buffers off the alignment.
  std::vector<DeviceMemory> held;
  for (int round = 0; round < 4; ++round) {
    held.emplace_back(256, device(), BufferOptions{.pool = pool});
    DeviceMemory memory(sizeof(Wide), device(), {.pool = pool});
    if (is_aligned(memory.data())) {
      held.emplace_back(Tensor<Wide, 0>(std::move(memory), {}).copy());
      EXPECT_TRUE(is_aligned(held.back().data()));
    } else {
      EXPECT_TRUE(fails_with<std::invalid_argument>(
          [&] { return Tensor<Wide, 0>(std::move(memory), {}); }, {"alignment of 512"}));
      held.push_back(memory.take());
    }
  }
}

}  // namespace
}  // namespace memlane::testing
// NOLINTEND(bugprone-use-after-move)
