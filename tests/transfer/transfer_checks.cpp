#include "transfer/transfer_checks.hpp"

#include <unistd.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <latch>

namespace memlane::testing {
namespace {

/// A prime, so that the noise repeats at no distance that a chunk or a ring could have.
constexpr std::size_t kNoisePeriod = 1'000'003;
constexpr std::size_t kSourcePitch = Job::kRowBytes + 24;
constexpr std::size_t kBatchItemBytes = 40 * kKiB + 1;
constexpr std::byte kJobByte{0x5a};
constexpr std::uint64_t kJobPattern = 0x0123'4567'89ab'cdef;

void repeat(const Pattern& value, std::uint8_t* to, std::size_t bytes) {
  if (bytes == 0) return;
  std::memcpy(to, value.bytes().data(), value.bytes().size());
  for (std::size_t done = value.bytes().size(); done < bytes; done *= 2) {
    std::memcpy(to + done, to, std::min(done, bytes - done));
  }
}

::testing::AssertionResult holds_now(const MemoryView& view, const Bytes& expected) {
  if (view.is_host_accessible()) {
    return same_bytes({view.data<std::uint8_t>(), view.size_bytes()}, expected);
  }
  return same_bytes(read_back(Stream(view.device()), view.data(), view.size_bytes()), expected);
}

}  // namespace

Bytes noise(std::size_t count, std::size_t seed) {
  static const Bytes period = random_bytes(kNoisePeriod, 0);
  Bytes bytes;
  bytes.reserve(count);
  for (std::size_t start = seed * 997 % kNoisePeriod; bytes.size() < count; start = 0) {
    const std::uint8_t* first = period.data() + start;
    bytes.insert(bytes.end(), first, first + std::min(count - bytes.size(), kNoisePeriod - start));
  }
  return bytes;
}

::testing::AssertionResult same_bytes(std::span<const std::uint8_t> actual,
                                      std::span<const std::uint8_t> expected) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return ::testing::AssertionSuccess();
  }
  const auto [found, wanted] = std::ranges::mismatch(actual, expected);
  return ::testing::AssertionFailure()
         << "byte " << found - actual.begin() << " of " << actual.size() << " is " << +*found
         << ", not " << +*wanted;
}

std::ostream& operator<<(std::ostream& out, const Endpoint& place) {
  return out << place.kind << " memory of " << place.device;
}

Mirror::Mirror(const Endpoint& place, std::size_t bytes, std::size_t seed, const Stream& stream)
    : model(noise(bytes, seed)),
      buffer(buffer_of(
          model, place.device,
          {.name = "x", .kind = place.kind, .stream = stream ? stream : Stream(place.device)})) {}

void Mirror::expect_copy(const Bytes& from, std::size_t from_offset, std::size_t offset,
                         std::size_t bytes) {
  if (bytes > 0) std::memmove(&model[offset], &from[from_offset], bytes);
}

void Mirror::expect_fill(const Pattern& value, std::size_t offset, std::size_t bytes) {
  repeat(value, model.data() + offset, bytes);
}

::testing::AssertionResult Mirror::matches() const { return holds_now(buffer, model); }

TemporaryFile::TemporaryFile() {
  static std::atomic<int> count = 0;
  path_ = std::filesystem::path(::testing::TempDir()) /
          ("memlane_" + std::to_string(getpid()) + "_" + std::to_string(count++));
}

TemporaryFile::TemporaryFile(const Bytes& contents) : TemporaryFile() {
  std::ofstream(path_, std::ios::binary)
      .write(reinterpret_cast<const char*>(contents.data()), std::ssize(contents));
}

TemporaryFile::~TemporaryFile() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

Bytes TemporaryFile::read() const {
  Bytes contents(std::filesystem::file_size(path_));
  std::ifstream(path_, std::ios::binary)
      .read(reinterpret_cast<char*>(contents.data()), std::ssize(contents));
  return contents;
}

const char* operation_name(Verb verb) {
  constexpr std::array kNames = {"copy_from_host", "copy_to_host",   "copy_from",
                                 "fill",           "fill_pattern",   "copy_batch",
                                 "copy_from",      "copy_from_file", "copy_to_file"};
  return kNames.at(static_cast<std::size_t>(verb));
}

Job::Job(Verb verb, const Endpoint& place, std::size_t bytes)
    : verb_(verb),
      bytes_(bytes),
      stream_(place.device),
      source_(place, verb == Verb::strided ? bytes / kRowBytes * kSourcePitch : bytes, 1, stream_),
      target_(verb == Verb::download ? ordinary_host() : place, bytes + 2 * kGuardBytes, 2,
              verb == Verb::download ? Stream() : stream_),
      result_(source_.model) {
  if (verb == Verb::fill) repeat(kJobByte, result_.data(), bytes);
  if (verb == Verb::pattern) repeat(kJobPattern, result_.data(), bytes);
  if (verb == Verb::read_file) file_.emplace(source_.model);
  if (verb == Verb::write_file) file_.emplace(target_.model);
  for (std::size_t row = 0; verb == Verb::strided && row < bytes / kRowBytes; ++row) {
    std::memcpy(&result_[row * kRowBytes], &source_.model[row * kSourcePitch], kRowBytes);
  }
}

Task Job::start(const TransferOptions& options) const { return perform(false, options); }

Task Job::start_in_background(TransferOptions options) const {
  options.background = true;
  return start(options);
}

void Job::run(const TransferOptions& options) const { perform(true, options); }

void Job::undo() const {
  target_.buffer.copy_from_host(target_.model);
  if (verb_ == Verb::write_file) target_.buffer.copy_to_file(file_->path());
}

Task Job::perform(bool blocking, const TransferOptions& options) const {
// The blocking call gives a completed task.
#define MEMLANE_CALL(function, ...) \
  (blocking ? (function(__VA_ARGS__, options), Task()) : function##_async(__VA_ARGS__, options))
  const DeviceMemory& to = target_.buffer;
  const DeviceMemory& from = source_.buffer;
  switch (verb_) {
    case Verb::upload:
      return MEMLANE_CALL(to.copy_from_host, source_.model.data(), kGuardBytes, bytes_);
    case Verb::download: return MEMLANE_CALL(from.copy_to_host, target_.at(kGuardBytes), 0, bytes_);
    case Verb::copy: return MEMLANE_CALL(to.copy_from, from, 0, kGuardBytes, bytes_);
    case Verb::fill: return MEMLANE_CALL(to.fill, kJobByte, kGuardBytes, bytes_);
    case Verb::pattern: return MEMLANE_CALL(to.fill_pattern, kJobPattern, kGuardBytes, bytes_);
    case Verb::batch: {
      std::vector<Copy> copies;
      for (std::size_t done = 0; done < bytes_; done += kBatchItemBytes) {
        const std::size_t length = std::min(kBatchItemBytes, bytes_ - done);
        copies.push_back({to.view(kGuardBytes + done, length), from.view(done, length)});
      }
      return MEMLANE_CALL(copy_batch, copies);
    }
    case Verb::strided: {
      const std::size_t rows = bytes_ / kRowBytes;
      const auto packed =
          StridedView::pitched(to.view(kGuardBytes, bytes_), kRowBytes, {rows, kRowBytes});
      return MEMLANE_CALL(packed.copy_from,
                          StridedView::pitched(from, kRowBytes, {rows, kSourcePitch}));
    }
    case Verb::read_file:
      return MEMLANE_CALL(to.copy_from_file, file_->path(), 0, kGuardBytes, bytes_);
    case Verb::write_file:
      return MEMLANE_CALL(from.copy_to_file, file_->path(), kGuardBytes, 0, bytes_);
  }
#undef MEMLANE_CALL
  return {};
}

::testing::AssertionResult Job::wrote_exactly(std::size_t prefix) const {
  Bytes expected = target_.model;
  std::copy_n(result_.data(), std::min(prefix, bytes_), &expected[kGuardBytes]);
  auto outcome = verb_ == Verb::write_file ? same_bytes(file_->read(), expected)
                                           : holds_now(target_.buffer, expected);
  return outcome << ", after " << prefix << " of " << bytes_ << " bytes of "
                 << (verb_ == Verb::strided ? "a strided " : "") << operation_name(verb_);
}

void TransferTest::SetUp() {
  BackendTest::SetUp();
  if (IsSkipped() || !on_gpu() || on_fake_driver()) return;
  // The driver loads a kernel of its own at its first launch, which waits for stalled streams.
  const DeviceMemory buffer(2 * kLargeCopy, device(), {.kind = kind()});
  for (const std::size_t bytes : {std::size_t{1}, 4 * kKiB, kLargeCopy - kGuardBytes}) {
    for (const std::size_t offset : {std::size_t{0}, kGuardBytes}) {
      buffer.fill(std::byte{0}, offset, bytes);
      buffer.copy_from(buffer, kLargeCopy, offset, bytes);
    }
  }
}

std::vector<Target> every_distinct_kind() {
  std::vector<Target> targets = every_kind();
  std::erase_if(targets, [](const Target& target) {
    return target.type == DeviceType::cpu && target.kind != MemoryKind::device;
  });
  return targets;
}

::testing::AssertionResult ends_as(const Task& task, TaskStatus status) {
  if (eventually([&] { return task.ready(); }) && task.status() == status) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "the task is " << task.status() << ", not " << status;
}

void behind_a_stall(const Stream& stream, const std::function<void()>& call) {
  Stall stall(stream);
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    stall.release();
  });
  call();
  EXPECT_FALSE(stall.is_holding()) << "the call did not wait";
}

void on_threads(std::size_t count, const std::function<void(std::size_t)>& body) {
  std::latch start(static_cast<std::ptrdiff_t>(count));
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(body(index));
    });
  }
}

}  // namespace memlane::testing
