#include "recording/output.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <optional>
#include <string>
#include <utility>

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "recording/format.hpp"

namespace memlane::detail::recording {
namespace {

constexpr int kOpenFlags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
constexpr mode_t kFileMode = 0666;

/// Returns zero, or the `errno`.
int write_without_signals(int descriptor, std::string_view bytes) noexcept {
  sigset_t raised;
  sigset_t before;
  sigemptyset(&raised);
  sigaddset(&raised, SIGPIPE);
  sigaddset(&raised, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &raised, &before);
  int code = 0;
  while (code == 0 && !bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written > 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (written == 0 || errno != EINTR) {
      code = written == 0 ? EIO : errno;
    }
  }
  const timespec at_once{};
  if (code == EPIPE || code == EFBIG) sigtimedwait(&raised, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return code;
}

/// Whether recording into it would destroy something other than an older recording.
bool holds_other_data(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
    return false;
  }
  std::string start(kMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), kMagic.size());
  return start != kMagic;
}

/// None unless it is a regular file with a recording's first record.
std::optional<std::uint64_t> process_recorded_in(const std::filesystem::path& path) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return std::nullopt;
  std::string start(kLongestRecord, '\0');
  std::ifstream(path, std::ios::binary).seekg(kHeaderBytes).read(start.data(), kLongestRecord);
  std::string_view rest = start;
  Decoder decoder;
  if (decoder.next(rest) != Decoder::Status::record) return std::nullopt;
  return decoder.record().id;
}

/// Ids repeat between containers and between runs, so a name may need a count, from 2.
std::filesystem::path name_beside(std::filesystem::path path, std::uint64_t process, int repeat) {
  const std::string count = repeat == 1 ? "" : '-' + std::to_string(repeat);
  return path.replace_filename(path.stem().string() + '.' + std::to_string(process) + count +
                               path.extension().string());
}

}  // namespace

Output::Output(std::filesystem::path path, Claim claim) : Output(std::move(path)) {
  if (path_.native().find('\0') != std::string::npos) fail("open", EINVAL);
  descriptor_ = open(path_.c_str(), kOpenFlags, kFileMode);
  if (descriptor_ < 0) fail("open", errno);
  if (!take(claim)) {
    close(std::exchange(descriptor_, -1));
    if (claim == Claim::or_fail) fail("share", EBUSY);
    open_beside();
  } else if (holds_other_data(path_)) {
    throw FileError("cannot record over " + quote(path_.native()) +
                        ": it is not a recording; remove it or choose another name",
                    std::make_error_code(std::errc::file_exists));
  } else if (claim == Claim::or_beside) {
    save_earlier();
  }
}

Output::~Output() {
  if (descriptor_ >= 0) close(descriptor_);
}

// The lock lasts until the file is closed, however the process ends.
bool Output::take(Claim claim) {
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && S_ISCHR(status.st_mode)) return true;
  // On a file system with no locks, only a name of this process's own is safe to assume.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    return errno != EWOULDBLOCK && claim == Claim::or_fail;
  }
  return claim != Claim::unused_or_beside || lseek(descriptor_, 0, SEEK_END) <= 0;
}

void Output::open_beside() {
  const std::filesystem::path wanted = path_;
  for (int repeat = 1;; ++repeat) {
    path_ = name_beside(wanted, static_cast<std::uint64_t>(getpid()), repeat);
    descriptor_ = open(path_.c_str(), kOpenFlags | O_EXCL, kFileMode);
    if (descriptor_ >= 0) return;
    if (errno != EEXIST) fail("open", errno);
  }
}

// It is copied, since the lock is on the file and not on its name.
void Output::save_earlier() const {
  const std::optional<std::uint64_t> process = process_recorded_in(path_);
  if (!process) return;
  std::error_code error;
  for (int repeat = 1;; ++repeat) {
    if (std::filesystem::copy_file(path_, name_beside(path_, *process, repeat), error)) return;
    if (error != std::errc::file_exists) fail("keep a copy of", error.value());
  }
}

void Output::write(std::string_view bytes) {
  if (const int code = write_without_signals(descriptor_, bytes)) fail("write", code);
}

void Output::restart() {
  if (ftruncate(descriptor_, 0) != 0 && errno != EINVAL) fail("empty", errno);
}

void Output::fail(const char* action, int code) const {
  const std::error_code error(code, std::generic_category());
  throw FileError(std::string("cannot ") + action + " the recording " + quote(path_.native()) +
                      ": " + (code == EBUSY ? "another process is writing it" : error.message()),
                  error);
}

}  // namespace memlane::detail::recording
