// Copies between files and memory.
#include <sys/resource.h>

#include <csignal>

#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "kit/throws.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kBytes = 5001;

/// Whether `call` throws a `FileError` of that cause, which names the file.
::testing::AssertionResult fails_on_file(const std::function<void()>& call, std::errc cause,
                                         const std::filesystem::path& file) {
  try {
    call();
  } catch (const FileError& error) {
    const std::string message = error.what();
    if (error.code() == cause && message.find(file.string()) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << error.code() << ": " << message;
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

class Files : public TransferTest {};
MEMLANE_TEST_ON(Files, every_backend());

TEST_P(Files, RangesStartAnywhereOnBothSides) {
  for (const std::size_t bytes : {std::size_t{1}, 256 * kKiB - 1, 256 * kKiB + 1, kLargeCopy + 5}) {
    Bytes contents = noise(bytes + 5000, 1);
    const TemporaryFile file(contents);
    Mirror mirror(place(), bytes + 2 * kGuardBytes, 2);
    mirror.buffer.copy_from_file(file.path(), 4099, kGuardBytes, bytes);
    mirror.expect_copy(contents, 4099, kGuardBytes, bytes);
    EXPECT_TRUE(mirror.matches()) << bytes;

    mirror.buffer.copy_to_file(file.path(), 13, 5, bytes);
    std::copy_n(&mirror.model[5], bytes, &contents[13]);
    EXPECT_TRUE(same_bytes(file.read(), contents)) << bytes;
  }
}

TEST_P(Files, WholeFilesAreCreatedCutAndReadBack) {
  const TemporaryFile file;
  for (const std::size_t bytes : {kBytes, kMiB + 1, kBytes - 1, std::size_t{0}}) {
    const Mirror source(place(), bytes, bytes % 100);
    const DeviceMemory back(bytes, device());
    if (bytes % 2 == 0) {
      source.buffer.copy_to_file(file.path());
      back.copy_from_file(file.path());
    } else {
      source.buffer.copy_to_file_async(file.path()).wait();
      back.copy_from_file_async(file.path()).wait();
    }
    EXPECT_TRUE(same_bytes(file.read(), source.model));
    EXPECT_TRUE(contains(back, source.model));
  }
}

TEST_P(Files, AreExtendedAsNeededAlsoPastFourGibibytes) {
  constexpr std::uint64_t kFar = 4 * kGiB + 1;
  const TemporaryFile file(Bytes(10, 1));
  Mirror mirror(place(), kBytes, 1);
  mirror.buffer.copy_to_file(file.path(), 20, 0, 100);
  Bytes expected(10, 1);
  expected.resize(20);
  expected.insert(expected.end(), &mirror.model[0], &mirror.model[100]);
  EXPECT_TRUE(same_bytes(file.read(), expected));
  // Where holes take no room, the file stays small.
  if (!on_fake_driver()) return;
  mirror.buffer.copy_to_file(file.path(), kFar, 7, 100);
  EXPECT_EQ(std::filesystem::file_size(file.path()), kFar + 100);
  mirror.buffer.copy_from_file(file.path(), kFar, 1000, 100);
  mirror.expect_copy(mirror.model, 7, 1000, 100);
  EXPECT_TRUE(mirror.matches());
}

TEST_P(Files, ACancelledWriteDoesNotCutTheFile) {
  const Bytes contents = noise(2 * kBytes, 1);
  const TemporaryFile file(contents);
  const Mirror mirror(place(), kBytes, 2);
  const std::stop_source stop;
  const Stall stall(mirror.buffer.stream());
  const Task task =
      mirror.buffer.copy_to_file_async(file.path(), {.stop = stop.get_token(), .background = true});
  stop.request_stop();
  EXPECT_THROW(task.wait(), Cancelled);
  EXPECT_TRUE(same_bytes(file.read(), contents));
}

TEST_P(Files, AWriteThatACaptureRefusesLeavesNoFile) {
  if (!on_gpu()) GTEST_SKIP() << "the cpu has no graphs";
  const TemporaryFile file;
  const Mirror mirror(place(), kBytes, 1);
  Graph graph(mirror.buffer.stream());
  EXPECT_THROW(mirror.buffer.copy_to_file(file.path()), CaptureError);
  EXPECT_THROW(mirror.buffer.copy_to_file_async(file.path()), CaptureError);
  EXPECT_TRUE(graph.end());
  EXPECT_FALSE(std::filesystem::exists(file.path()));
}

TEST_P(Files, ShortOnesAreRefusedAtTheCall) {
  const TemporaryFile file(Bytes(100));
  const Mirror mirror(place(), kBytes, 1);
  for (const std::uint64_t start : std::array<std::uint64_t, 4>{41, 101, INT64_MAX, UINT64_MAX}) {
    EXPECT_TRUE(throws<std::out_of_range>(
        [&] { return mirror.buffer.copy_from_file_async(file.path(), start, 0, 60); },
        {"copy_from_file", std::to_string(start), "60 bytes"}));
  }
  EXPECT_TRUE(
      throws<std::out_of_range>([&] { mirror.buffer.copy_from_file(file.path()); },
                                {"copy_from_file", file.path().string(), "5001", "100 bytes"}));
  EXPECT_TRUE(throws<std::invalid_argument>(
      [&] { mirror.buffer.view(0, 99).copy_from_file(file.path()); }, {"99", "100"}));
  EXPECT_TRUE(throws<std::out_of_range>(
      [&] { mirror.buffer.copy_to_file(file.path(), UINT64_MAX - 5, 0, 60); }, {"copy_to_file"}));
  mirror.buffer.copy_from_file(file.path(), 100, 0, 0);
  EXPECT_TRUE(mirror.matches());
  EXPECT_EQ(file.read(), Bytes(100));
}

TEST_P(Files, MissingOnesAndDirectoriesAreRefusedAtTheCall) {
  const TemporaryFile missing;
  const std::filesystem::path folder = missing.path().parent_path();
  const Mirror mirror(place(), kBytes, 1);
  for (const auto& bad : {std::pair(missing.path() / "inner", std::errc::no_such_file_or_directory),
                          {folder, std::errc::is_a_directory}}) {
    EXPECT_TRUE(fails_on_file([&] { mirror.buffer.copy_from_file_async(bad.first, 0, 0, 1); },
                              bad.second, bad.first));
    EXPECT_TRUE(
        fails_on_file([&] { mirror.buffer.copy_to_file_async(bad.first); }, bad.second, bad.first));
  }
  EXPECT_THROW(mirror.buffer.copy_from_file(missing.path()), FileError);
  EXPECT_THROW(mirror.buffer.copy_to_file(missing.path(), 0, 1, kBytes), std::out_of_range);
  EXPECT_FALSE(std::filesystem::exists(missing.path()));
  EXPECT_TRUE(mirror.matches());
}

TEST_P(Files, OneThatShrinksFailsTheTaskAndNotTheStream) {
  for (const std::size_t bytes : {kBytes, kLargeCopy}) {
    const TemporaryFile file(noise(bytes, 1));
    const Mirror mirror(place(), bytes, 2);
    Stall stall(mirror.buffer.stream());
    const Task task = mirror.buffer.copy_from_file_async(file.path(), kInBackground);
    const Task later = mirror.buffer.copy_from_host_async(mirror.model, kInBackground);
    std::filesystem::resize_file(file.path(), bytes / 2);
    stall.release();
    EXPECT_TRUE(throws<FileError>([&] { task.wait(); }, {"copy_from_file", file.path().string()}));
    EXPECT_EQ(task.status(), TaskStatus::failed);
    EXPECT_LE(task.bytes_done(), bytes / 2);
    later.wait();
    EXPECT_TRUE(mirror.matches());
  }
}

TEST_P(Files, OneThatIsRemovedAfterTheCallIsStillRead) {
  Mirror mirror(place(), kBytes, 1);
  mirror.model = noise(kBytes, 2);
  Stall stall(mirror.buffer.stream());
  const Task task =
      mirror.buffer.copy_from_file_async(TemporaryFile(mirror.model).path(), kInBackground);
  stall.release();
  task.wait();
  EXPECT_TRUE(mirror.matches());
}

TEST_P(Files, AFullDiskIsAnError) {
  const std::filesystem::path full = "/dev/full";
  if (!std::filesystem::is_character_file(full)) GTEST_SKIP() << "needs " << full;
  for (const std::size_t bytes : {kBytes, kLargeCopy}) {
    const DeviceMemory buffer(bytes, device());
    EXPECT_TRUE(fails_on_file([&] { buffer.copy_to_file_async(full).wait(); },
                              std::errc::no_space_on_device, full));
  }
}

TEST(FileSizeLimit, IsAnErrorThatNamesTheFile) {
  const TemporaryFile file;
  EXPECT_TRUE(is_clean(run_forked([&] {
    const rlimit limit = {kMiB, kMiB};
    std::signal(SIGXFSZ, SIG_IGN);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    const DeviceMemory buffer(kLargeCopy, Device::cpu());
    EXPECT_TRUE(fails_on_file([&] { buffer.copy_to_file(file.path()); }, std::errc::file_too_large,
                              file.path()));
  })));
}

}  // namespace
}  // namespace memlane::testing
