// Bad arguments and settings are refused at the call, with a message that says which.
#include "kit/process.hpp"
#include "kit/throws.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

using Call = std::function<void()>;

::testing::AssertionResult is_invalid(const Call& call,
                                      std::initializer_list<std::string_view> words) {
  return throws<std::invalid_argument>(call, words);
}

::testing::AssertionResult is_outside(const Call& call,
                                      std::initializer_list<std::string_view> words) {
  return throws<std::out_of_range>(call, words);
}

class BadTransfers : public TransferTest {};
MEMLANE_TEST_ON(BadTransfers, every_backend());

TEST_P(BadTransfers, RangesOutsideAViewAreRefusedEvenInsideItsBuffer) {
  const Mirror mirror(place(), 1000, 1);
  const MemoryView view = mirror.buffer.view(100, 200);
  const DeviceMemory other(1000, device());
  Bytes host(1000);
  const TemporaryFile file(host);
  std::size_t offset = 0;
  std::size_t bytes = 0;
  const std::vector<std::pair<const char*, Call>> calls = {
      {"copy_from_host", [&] { view.copy_from_host_async(host.data(), offset, bytes); }},
      {"copy_to_host", [&] { view.copy_to_host_async(host.data(), offset, bytes); }},
      {"copy_from", [&] { other.copy_from_async(view, offset, 0, bytes); }},
      {"copy_from", [&] { view.copy_from_async(other, 0, offset, bytes); }},
      {"fill", [&] { view.fill_async(std::byte{1}, offset, bytes); }},
      {"fill_pattern", [&] { view.fill_pattern(short{1}, offset, bytes); }},
      {"fill_pattern", [&] { view.fill_pattern_async(short{1}, offset, bytes); }},
      {"copy_from_file", [&] { view.copy_from_file_async(file.path(), 0, offset, bytes); }},
      {"copy_to_file", [&] { view.copy_to_file_async(file.path(), 0, offset, bytes); }}};
  const std::vector<std::pair<std::size_t, std::size_t>> ranges = {
      {0, 202}, {151, 50}, {201, 0}, {SIZE_MAX - 9, 20}, {20, SIZE_MAX - 9}};
  for (const auto& [operation, call] : calls) {
    for (const auto& range : ranges) {
      std::tie(offset, bytes) = range;
      EXPECT_TRUE(is_outside(call, {operation, std::to_string(bytes)}));
      if (bytes < 1000) {
        EXPECT_TRUE(is_outside(call, {std::to_string(offset), "'x'", "200", to_string(device())}));
      }
    }
    offset = 200;
    bytes = 0;
    EXPECT_NO_THROW(call()) << operation;
  }
  EXPECT_TRUE(contains(mirror.buffer, mirror.model));
}

TEST_P(BadTransfers, HostRangesThatCannotExistAreRefused) {
  const DeviceMemory buffer(100, device());
  const auto rows = StridedView::pitched(buffer, 10, {10, 10});
  for (void* host : {static_cast<void*>(nullptr), reinterpret_cast<void*>(UINTPTR_MAX - 9)}) {
    const char* why = host == nullptr ? "null" : "";
    EXPECT_TRUE(is_invalid([&] { buffer.copy_from_host_async(host, 0, 100); },
                           {"copy_from_host", "100", why}));
    EXPECT_TRUE(
        is_invalid([&] { buffer.copy_to_host_async(host, 0, 100); }, {"copy_to_host", "100", why}));
    EXPECT_TRUE(is_invalid([&] { rows.copy_from_host_async(host); }, {"copy_from_host", why}));
    EXPECT_TRUE(is_invalid([&] { rows.copy_to_host(host); }, {"copy_to_host", why}));
  }
  buffer.copy_from_host_async(nullptr, 100, 0).wait();
  DeviceMemory().fill_async(std::byte{1}).wait();
  StridedView().copy_to_host(nullptr);
}

TEST_P(BadTransfers, RawCopiesRefuseNullAndWrappingRanges) {
  struct Function {
    const char* name;
    decltype(&raw::memcpy) blocking;
    decltype(&raw::memcpy_async) queued;
  };
  const Stream stream(device());
  Bytes host(100);
  void* last = reinterpret_cast<void*>(UINTPTR_MAX - 9);
  for (const Function& function : {Function{"memcpy", raw::memcpy, raw::memcpy_async},
                                   {"memcpy_htod", raw::memcpy_htod, raw::memcpy_htod_async},
                                   {"memcpy_dtoh", raw::memcpy_dtoh, raw::memcpy_dtoh_async},
                                   {"memcpy_dtod", raw::memcpy_dtod, raw::memcpy_dtod_async}}) {
    for (const raw::Copy& bad : {raw::Copy{nullptr, host.data(), 77},
                                 {host.data(), nullptr, 77},
                                 {last, host.data(), 77},
                                 {host.data(), last, 77}}) {
      EXPECT_TRUE(
          is_invalid([&] { function.blocking(bad.to, bad.from, 77); }, {function.name, "77"}));
      EXPECT_TRUE(is_invalid([&] { function.queued(bad.to, bad.from, 77, stream); },
                             {function.name, "77"}));
    }
    function.blocking(nullptr, nullptr, 0);
    function.queued(nullptr, nullptr, 0, {});
  }
}

TEST_P(BadTransfers, GpuMemoryOnAHostSideIsRefused) {
  if (!on_gpu()) GTEST_SKIP() << "the CPU's memory is host memory";
  const Mirror mirror(place(), 200, 1);
  std::uint8_t* to = mirror.at(0);
  const std::uint8_t* from = mirror.at(100);
  EXPECT_TRUE(is_invalid([&] { raw::memcpy_htod(to, from, 77); }, {"memcpy_htod", "77"}));
  EXPECT_TRUE(is_invalid([&] { raw::memcpy_dtoh(to, from, 77); }, {"memcpy_dtoh", "77"}));
  EXPECT_TRUE(is_invalid([&] { raw::memcpy_htod_async(to, from, 77, {}); }, {"htod", "77"}));
  EXPECT_TRUE(is_invalid([&] { raw::memcpy_dtoh_async(to, from, 77, {}); }, {"dtoh", "77"}));
  EXPECT_TRUE(contains(mirror.buffer, mirror.model));
}

TEST_P(BadTransfers, SizesThatDifferAreRefusedAndABadBatchCopiesNothing) {
  const Mirror mirror(place(), 200, 1, device().default_stream());
  const MemoryView shorter = mirror.buffer.view(0, 33);
  const MemoryView longer = mirror.buffer.view(50, 44);
  Bytes host(55);
  EXPECT_TRUE(is_invalid([&] { shorter.copy_into_async(longer); }, {"copy_into", "33", "44"}));
  EXPECT_TRUE(is_invalid([&] { shorter.copy_from_host_async(host); }, {"from_host", "33", "55"}));
  EXPECT_TRUE(is_invalid([&] { shorter.copy_to_host_async(host); }, {"to_host", "33", "55"}));
  EXPECT_TRUE(is_invalid([&] { shorter.fill_pattern(1.0); }, {"fill_pattern", "33", "8"}));

  const std::array copies = {Copy{mirror.buffer.view(100, 10), mirror.buffer.view(150, 10)},
                             Copy{shorter, longer}};
  const std::array raw_copies = {raw::Copy{mirror.at(100), mirror.at(150), 10},
                                 raw::Copy{nullptr, host.data(), 55}};
  EXPECT_TRUE(is_invalid([&] { copy_batch(copies); }, {"copy_batch", "33", "44"}));
  EXPECT_TRUE(is_invalid([&] { copy_batch_async(copies); }, {"copy_batch", "33", "44"}));
  EXPECT_TRUE(is_invalid([&] { raw::memcpy_batch(raw_copies); }, {"memcpy_batch", "55", "null"}));
  EXPECT_TRUE(is_invalid([&] { raw::memcpy_batch_async(raw_copies, {}); }, {"memcpy_batch"}));
  EXPECT_TRUE(contains(mirror.buffer, mirror.model));
}

TEST(BadPatterns, HaveASizeThatIsNoSmallPowerOfTwo) {
  const std::array<std::byte, 32> bytes{};
  for (const std::size_t size : {0, 3, 12, 32}) {
    EXPECT_TRUE(is_invalid([&] { return Pattern::from_bytes(std::span(bytes).first(size)); },
                           {"Pattern", std::to_string(size)}));
  }
  static_assert(!std::is_constructible_v<Pattern, std::span<const int>>);
  static_assert(!std::is_constructible_v<Pattern, std::array<char, 3>>);
}

TEST(BadStrides, ElementsOutsideTheMemoryAreRefused) {
  const DeviceMemory buffer(100, Device::cpu(), "x");
  constexpr std::size_t kHalf = SIZE_MAX / 2 + 1;
  for (const std::vector<Axis>& axes : {std::vector<Axis>{{2, 97}},
                                        {{5, 20}, {6, 4}},
                                        {{3, kHalf}},
                                        {{2, kHalf}, {2, kHalf}},
                                        {{2, SIZE_MAX - 1}}}) {
    EXPECT_TRUE(is_outside([&] { return StridedView(buffer, 4, axes); }, {"StridedView", "'x'"}));
  }
  EXPECT_TRUE(is_outside([&] { return StridedView::pitched(buffer, 11, {10, 10}); }, {"100"}));
  EXPECT_EQ(StridedView(buffer, 4, {{2, 96}}).size_bytes(), 8U);
  EXPECT_EQ(StridedView(buffer, 4, {{0, 1000}, {9, 1000}}).size_bytes(), 0U);

  EXPECT_TRUE(is_invalid([&] { return StridedView(buffer, 1, std::vector<Axis>(9)); }, {"9"}));
  EXPECT_TRUE(is_invalid([&] { return StridedView(buffer, 0, {{1, 1}}); }, {"StridedView"}));
  // The number of bytes would wrap.
  EXPECT_THROW(StridedView(buffer, 4, {{kHalf, 0}}), std::logic_error);
  EXPECT_THROW(static_cast<void>(StridedView::packed(buffer, 4, std::array{kHalf, kHalf})),
               std::logic_error);
}

TEST(BadStrides, AHostContainerMustHoldExactlyTheElements) {
  const DeviceMemory buffer(64, Device::cpu());
  const StridedView rows = StridedView::pitched(buffer, 4, {3, 16});
  char too_short[11] = {};  // NOLINT(modernize-avoid-c-arrays): it must not decay to a pointer
  EXPECT_TRUE(throws<std::invalid_argument>([&] { rows.copy_to_host(too_short); }, {"11 bytes"}));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { rows.copy_from_host(too_short); }, {"[3, 4]"}));
  rows.copy_from_host(noise(12, 1));
  Bytes packed(12);
  rows.copy_to_host_async(packed).wait();
  EXPECT_EQ(packed, noise(12, 1));
}

static_assert(!std::is_constructible_v<Pattern, std::string_view>);
static_assert(!std::is_constructible_v<Pattern, std::span<const int>>);

TEST(BadStrides, SlicesOutsideAnAxisAreRefused) {
  const StridedView view(DeviceMemory(100, Device::cpu()), 4, {{5, 20}, {3, 4}});
  EXPECT_TRUE(is_outside([&] { return view.slice(2, 0, 1); }, {"slice", "2"}));
  EXPECT_TRUE(is_outside([&] { return view.slice(0, 1, 6); }, {"slice", "6", "5"}));
  EXPECT_TRUE(is_outside([&] { return view.slice(0, 4, 2); }, {"slice", "4", "2"}));
  EXPECT_TRUE(is_outside([&] { return view.select(1, 3); }, {"select", "3"}));
  EXPECT_TRUE(is_outside([&] { return view.select(7, 0); }, {"select", "7"}));
  EXPECT_TRUE(throws<std::logic_error>([&] { return view.slice(0, 0, 5, 0); }, {"slice", "step"}));
  EXPECT_EQ(view.slice(0, 1, 5, SIZE_MAX).size_bytes(), 12U);
}

TEST(BadStrides, CopiesNeedOneShapeAndDistinctDestinations) {
  const Mirror mirror(ordinary_host(), 100, 1);
  const DeviceMemory other(100, Device::cpu());
  const StridedView source(other, 4, {{2, 20}, {3, 4}});
  for (const StridedView& target :
       {StridedView(mirror.buffer, 4, {{3, 20}, {2, 4}}),
        StridedView(mirror.buffer, 2, {{2, 20}, {3, 4}}), StridedView(mirror.buffer, 4, {{6, 4}}),
        StridedView(mirror.buffer, 4, {{2, 0}, {3, 4}}),
        StridedView(mirror.buffer, 4, {{2, 8}, {3, 4}}),
        StridedView(mirror.buffer, 4, {{2, 20}, {3, 3}})}) {
    EXPECT_TRUE(is_invalid([&] { target.copy_from_async(source); }, {"copy_from"})) << target;
  }
  const StridedView repeated(mirror.buffer, 4, {{2, 0}});
  EXPECT_TRUE(is_invalid([&] { repeated.copy_from_host(other.data()); }, {"copy_from_host"}));
  EXPECT_TRUE(contains(mirror.buffer, mirror.model));
}

TEST(TransferSetting, FieldsComeBeforeVariables) {
  const ScopedSettings restored({});
  const ScopedVariable threads("MEMLANE_COPY_THREADS", "7");
  const ScopedVariable ring("MEMLANE_RING_SIZE", "3MiB");
  const ScopedVariable kernels("MEMLANE_KERNELS", "off");
  const auto in_force = [] {
    const TransferSettings settings = transfer_settings();
    return std::tuple(settings.threads.value(), settings.ring_bytes.value(),
                      settings.kernels.value());
  };
  set_transfer_settings({});
  EXPECT_EQ(in_force(), std::tuple(7U, 2 * kMiB, false));
  set_transfer_settings({.threads = 256, .ring_bytes = 100 * kKiB, .kernels = true});
  EXPECT_EQ(in_force(), std::tuple(256U, 64 * kKiB, true));
}

TEST(TransferSetting, BadValuesAreNamedAndChangeNothing) {
  const ScopedSettings restored(kSmallRing);
  for (const std::size_t threads : {0, 257}) {
    EXPECT_TRUE(is_invalid([&] { set_transfer_settings({.threads = threads}); },
                           {"threads", std::to_string(threads)}));
  }
  for (const std::size_t bytes : {64 * kKiB - 1, kGiB + 1}) {
    EXPECT_TRUE(is_invalid([&] { set_transfer_settings({.threads = 1, .ring_bytes = bytes}); },
                           {"ring", std::to_string(bytes)}));
  }
  EXPECT_EQ(transfer_settings().threads, kSmallRing.threads);
  EXPECT_EQ(transfer_settings().ring_bytes, kSmallRing.ring_bytes);
  for (const auto& [name, value] : {std::pair("MEMLANE_COPY_THREADS", "many"),
                                    {"MEMLANE_COPY_THREADS", "0"},
                                    {"MEMLANE_COPY_THREADS", "-2"},
                                    {"MEMLANE_COPY_THREADS", "2.5"},
                                    {"MEMLANE_RING_SIZE", "4096"},
                                    {"MEMLANE_RING_SIZE", "big"},
                                    {"MEMLANE_KERNELS", "maybe"}}) {
    const ScopedVariable variable(name, value);
    set_transfer_settings({});
    EXPECT_TRUE(is_invalid(transfer_settings, {name, value}));
  }
}

}  // namespace
}  // namespace memlane::testing
