// Buffers with a model of their bytes, and one job for each sort of transfer.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "memory/buffer_checks.hpp"

namespace memlane::testing {

/// Bytes that a transfer must leave alone. The number is odd, so what follows is misaligned.
inline constexpr std::size_t kGuardBytes = 67;
/// Above the size from which a copy is staged or shared among threads.
inline constexpr std::size_t kLargeCopy = 3 * kMiB;
/// Wraps the ring many times with little data.
inline constexpr TransferSettings kSmallRing = {.threads = 4, .ring_bytes = 256 * kKiB};
inline constexpr TransferSettings kWithoutKernels = {
    .threads = 4, .ring_bytes = 256 * kKiB, .kernels = false};

/// Like `random_bytes`, but quick under a sanitizer. Any two seeds below 1000 give different bytes.
[[nodiscard]] Bytes noise(std::size_t count, std::size_t seed);

[[nodiscard]] ::testing::AssertionResult same_bytes(std::span<const std::uint8_t> actual,
                                                    std::span<const std::uint8_t> expected);

[[nodiscard]] inline Endpoint ordinary_host() { return {Device::cpu(), MemoryKind::device}; }
std::ostream& operator<<(std::ostream& out, const Endpoint& place);

/// A buffer of noise, on a new stream unless it is given one, and what it should hold.
struct Mirror {
  Mirror(const Endpoint& place, std::size_t bytes, std::size_t seed, const Stream& stream = {});

  [[nodiscard]] std::uint8_t* at(std::size_t offset) const {
    return buffer.data<std::uint8_t>() + offset;
  }
  /// Changes the model alone, as `memmove` would.
  void expect_copy(const Bytes& from, std::size_t from_offset, std::size_t offset,
                   std::size_t bytes);
  void expect_fill(const Pattern& value, std::size_t offset, std::size_t bytes);
  /// Compares every byte. It waits for nothing, so bytes that are still on their way fail it.
  [[nodiscard]] ::testing::AssertionResult matches() const;

  Bytes model;
  DeviceMemory buffer;
};

/// A path that is free at first, and whose file is removed at the end.
class TemporaryFile {
 public:
  TemporaryFile();
  explicit TemporaryFile(const Bytes& contents);
  ~TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] Bytes read() const;

 private:
  std::filesystem::path path_;
};

/// Puts the default settings back at its end.
class ScopedSettings {
 public:
  explicit ScopedSettings(const TransferSettings& settings) { set_transfer_settings(settings); }
  ~ScopedSettings() { set_transfer_settings({}); }
  ScopedSettings(const ScopedSettings&) = delete;
  ScopedSettings& operator=(const ScopedSettings&) = delete;
};

/// For a task that has to be pending on a stalled GPU stream.
inline const TransferOptions kInBackground = {.background = true};

enum class Verb { upload, download, copy, fill, pattern, batch, strided, read_file, write_file };
inline constexpr std::array kEveryVerb = {Verb::upload,  Verb::download,  Verb::copy,
                                          Verb::fill,    Verb::pattern,   Verb::batch,
                                          Verb::strided, Verb::read_file, Verb::write_file};
/// The name that the operation's errors give.
[[nodiscard]] const char* operation_name(Verb verb);

/// A transfer into or out of a buffer at `place`, which writes `bytes` between two guards.
class Job {
 public:
  static constexpr std::size_t kRowBytes = 256;

  /// `bytes` is a multiple of `kRowBytes`.
  Job(Verb verb, const Endpoint& place, std::size_t bytes);

  /// The stream of the job's buffers at `place`.
  [[nodiscard]] const Stream& stream() const { return stream_; }
  [[nodiscard]] Task start(const TransferOptions& options = {}) const;
  [[nodiscard]] Task start_in_background(TransferOptions options = {}) const;
  void run(const TransferOptions& options = {}) const;
  /// Puts back the bytes that it writes over.
  void undo() const;
  /// Whether the first `prefix` bytes have arrived, and nothing else was touched.
  [[nodiscard]] ::testing::AssertionResult wrote_exactly(std::size_t prefix) const;

 private:
  Task perform(bool blocking, const TransferOptions& options) const;

  Verb verb_;
  std::size_t bytes_;
  Stream stream_;
  Mirror source_;
  Mirror target_;
  Bytes result_;
  std::optional<TemporaryFile> file_;
};

/// Runs with a small ring, on a driver that has loaded its own kernels and so can be stalled.
class TransferTest : public BackendTest {
 protected:
  void SetUp() override;

  [[nodiscard]] static Endpoint place() { return {device(), kind()}; }

 private:
  ScopedSettings settings_{kSmallRing};
};

/// The CPU once, since its kinds are all the same, and every kind on a GPU.
[[nodiscard]] std::vector<Target> every_distinct_kind();

/// Whether the task comes to an end in that state, without anyone waiting for it.
[[nodiscard]] ::testing::AssertionResult ends_as(const Task& task, TaskStatus status);

/// Runs `call`, which should block until a stall of `stream` is released. The stall lasts just long
/// enough for a call that does not wait to go wrong.
void behind_a_stall(const Stream& stream, const std::function<void()>& call);

/// Runs `body(index)` on that many threads at once.
void on_threads(std::size_t count, const std::function<void(std::size_t)>& body);

}  // namespace memlane::testing
