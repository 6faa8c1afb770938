#include "safetensors/stored_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>

#include <memlane/error.hpp>

#include "base/descriptor.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

FileVersion version_in(const struct stat& status) noexcept {
  return {status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size),
          status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace

std::optional<FileVersion> version_of(const std::filesystem::path& path) noexcept {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return version_in(status);
}

void throw_changed(const std::filesystem::path& path, const std::string& detail) {
  throw FileError("the file " + show_path(path) + " changed " + detail,
                  std::error_code(ESTALE, std::generic_category()));
}

std::filesystem::path checked_absolute(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    throw std::invalid_argument("the path " + show_path(path) + " holds a null character");
  }
  if (path.empty()) throw_file_error("open", path, ENOENT);
  std::error_code failure;
  std::filesystem::path whole = std::filesystem::absolute(path, failure);
  if (failure) throw_file_error("open", path, failure.value());
  return whole;
}

StoredFile::StoredFile(std::filesystem::path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for its other end.
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
  file_ = OpenFile(detail::despite_signals([&] { return open(path_.c_str(), kFlags); }));
  struct stat status {};
  if (!file_ || fstat(file_.descriptor(), &status) != 0) throw_file_error("open", path_, errno);
  if (!S_ISREG(status.st_mode)) {
    throw_file_error("read", path_, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
  }
  version_ = version_in(status);
}

std::string StoredFile::read(std::uint64_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  for (std::size_t done = 0; done != bytes;) {
    const ssize_t count = detail::despite_signals([&] {
      return pread(file_.descriptor(), &text[done], bytes - done,
                   static_cast<off_t>(offset + done));
    });
    if (count < 0) throw_file_error("read", path_, errno);
    if (count == 0) throw_changed(path_, "while it was being read");
    done += static_cast<std::size_t>(count);
  }
  return text;
}

}  // namespace memlane::safetensors
