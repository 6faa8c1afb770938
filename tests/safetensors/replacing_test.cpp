// Each step by which a save's files get their names is made to fail, or to end the process.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>

#include <memlane/error.hpp>

#include "kit/process.hpp"
#include "kit/sanitizers.hpp"
#include "safetensors/scratch_folder.hpp"

namespace memlane::testing {
namespace {

/// Set only in forked children.
struct Naming {
  bool has_links = true;  ///< Without them, a file cannot start with no name either.
  int fatal_step = 0;
  bool kills = false;
  int steps = 0;
} naming;

bool naming_fails() {
  if (naming.fatal_step == 0 || ++naming.steps != naming.fatal_step) return false;
  if (naming.kills) std::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

void save_twice(char value, const std::filesystem::path& path, bool is_sharded) {
  const AnyTensor tensor({1}, ElementType::uint8, Device::cpu());
  tensor.memory().fill(static_cast<std::byte>(value));
  safetensors::SaveOptions options;
  if (is_sharded) options.max_shard_bytes = 1;
  safetensors::save({{"a", tensor}, {"b", tensor}}, path, options);
}

std::string both_values(const std::filesystem::path& path) {
  const safetensors::Tensors tensors = safetensors::load(path, Device::cpu());
  return bytes_in(tensors.at("a")) + bytes_in(tensors.at("b"));
}

void fail_each_step(bool is_sharded, bool has_links, bool kills) {
  for (int step = 1; !::testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(::testing::Message() << is_sharded << has_links << kills << " step " << step);
    const ScratchFolder folder(kFolderInMemory);
    const std::filesystem::path path = is_sharded ? folder.path() : folder / "m";
    save_twice('o', path, is_sharded);
    const auto before = folder.contents();
    const Outcome outcome = run_forked([&] {
      naming = {has_links, step, kills};
      try {
        save_twice('n', path, is_sharded);
        EXPECT_EQ(both_values(path), "nn");
        EXPECT_EQ(folder.contents().size(), before.size());
      } catch (const FileError&) {
        EXPECT_EQ(folder.contents(), before);
      }
      if (naming.steps >= step) std::raise(::testing::Test::HasFailure() ? SIGTERM : SIGKILL);
    });
    const std::string values = both_values(path);
    if (outcome.status == 0) {
      EXPECT_GT(step, 1);
      return;
    }
    EXPECT_EQ(outcome.status, 128 + SIGKILL) << outcome.output;
    EXPECT_TRUE(values == "oo" || values == "nn") << values;
  }
}

TEST(SafetensorsReplacing, LeavesTheOldCheckpointOrTheNewAtEveryStep) {
  if (kUnderTsan) GTEST_SKIP() << "its forks are too slow under ThreadSanitizer";
  for (const bool is_sharded : {false, true}) {
    for (const bool has_links : {false, true}) {
      for (const bool kills : {false, true}) fail_each_step(is_sharded, has_links, kills);
    }
  }
}

}  // namespace
}  // namespace memlane::testing

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int access(const char* path, int mode) noexcept {
  if (!memlane::testing::naming.has_links) return -1;
  return static_cast<int>(syscall(SYS_faccessat, AT_FDCWD, path, mode));
}

extern "C" int linkat(int from_folder, const char* from, int to_folder, const char* to,
                      int flags) noexcept {
  errno = EPERM;
  if (!memlane::testing::naming.has_links || memlane::testing::naming_fails()) return -1;
  return static_cast<int>(syscall(SYS_linkat, from_folder, from, to_folder, to, flags));
}

extern "C" int rename(const char* from, const char* to) noexcept {
  return memlane::testing::naming_fails() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
