// What tests need to drive any backend: the CPU, the fake driver or a real GPU.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <memlane/device.hpp>
#include <memlane/stream.hpp>

namespace memlane::testing {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

/// Whether this run's GPUs are the fake driver's.
[[nodiscard]] bool on_fake_driver();

/// Makes them so, if this build has the fake. Call it before anything else in the library.
void use_fake_driver();

[[nodiscard]] int gpu_count();

/// Fails the test if the fake driver saw a fault or a broken rule, and restores its settings. It
/// runs after every test.
void expect_no_violations();

/// Polls `condition` until it is true; false if it still is not after some seconds.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

struct Target {
  DeviceType type;
  MemoryKind kind;
};
std::ostream& operator<<(std::ostream& out, const Target& target);

/// Is skipped unless the GPUs are the fake driver's.
class FakeDriverTest : public ::testing::Test {
 protected:
  void SetUp() override;
};

/// Runs on the CPU and on cuda:0, which is skipped where there is none.
class BackendTest : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  [[nodiscard]] static Device device();
  [[nodiscard]] static MemoryKind kind() { return GetParam().kind; }
  [[nodiscard]] static bool on_gpu() { return GetParam().type == DeviceType::cuda; }
};

[[nodiscard]] std::vector<Target> every_backend();  ///< With `MemoryKind::device`.
[[nodiscard]] std::vector<Target> every_kind();     ///< Every backend with every kind.
[[nodiscard]] std::vector<Target> gpu_only();       ///< With `MemoryKind::device`.
/// Such as "cuda_pinned".
[[nodiscard]] std::string target_name(const ::testing::TestParamInfo<Target>& info);

/// Runs a suite derived from `BackendTest` on `targets`.
#define MEMLANE_TEST_ON(suite, targets) \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(targets), ::memlane::testing::target_name)

/// Holds up a stream until it is released or destroyed. It gives up after some seconds, so that a
/// call that wrongly waits for the stream fails its test instead of hanging.
class Stall {
 public:
  explicit Stall(const Stream& stream);
  ~Stall();
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;

  void release();
  /// False once it was released or has timed out.
  [[nodiscard]] bool is_holding() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A stream that memlane did not make. It is destroyed with this object, work pending or not.
class ForeignStream {
 public:
  explicit ForeignStream(const Device& device, bool blocking = false);
  [[nodiscard]] NativeStream handle() const { return handle_.get(); }
  /// Keeps the stream alive, for `Stream::borrow`.
  [[nodiscard]] std::shared_ptr<const void> owner() const { return handle_; }

 private:
  std::shared_ptr<CUstream_st> handle_;
};

/// Queues a fill without blocking the host; it can be captured. The stream's device can reach the
/// memory.
void queue_fill(const Stream& stream, void* pointer, std::uint8_t value, std::size_t bytes);

/// Waits for `stream`, then reads memory of any kind that the stream's device can reach.
[[nodiscard]] std::vector<std::uint8_t> read_back(const Stream& stream, const void* pointer,
                                                  std::size_t bytes);

/// Whether every byte of `read_back` is `value`; if not, says where.
[[nodiscard]] ::testing::AssertionResult holds(const Stream& stream, const void* pointer,
                                               std::uint8_t value, std::size_t bytes);

/// Compares bytes in stream order, without blocking the host.
class QueuedChecks {
 public:
  explicit QueuedChecks(const Device& device);
  ~QueuedChecks();
  QueuedChecks(const QueuedChecks&) = delete;
  QueuedChecks& operator=(const QueuedChecks&) = delete;

  /// Thread-safe.
  void queue(const Stream& stream, const void* pointer, std::uint8_t value, std::size_t bytes);
  /// The number of checks that found another byte. The streams have been synchronized.
  [[nodiscard]] std::size_t failures() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace memlane::testing
