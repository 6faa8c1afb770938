// A temporary file that is written once and then read.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>

namespace memlane::bench::transfers {

class ScratchFile {
 public:
  /// Reads past the page cache. False where the file system refuses.
  class Direct {
   public:
    explicit Direct(const ScratchFile& file)
        : descriptor_(open(file.path().c_str(), O_RDONLY | O_DIRECT)) {}
    Direct(const Direct&) = delete;
    Direct& operator=(const Direct&) = delete;
    ~Direct() {
      if (*this) close(descriptor_);
    }

    explicit operator bool() const noexcept { return descriptor_ >= 0; }
    void read(std::span<std::byte> bytes, std::size_t offset) const {
      if (pread(descriptor_, bytes.data(), bytes.size(), offset) == std::ssize(bytes)) return;
      throw std::system_error(errno, std::generic_category(), "a direct read");
    }

   private:
    int descriptor_;
  };

  explicit ScratchFile(const std::filesystem::path& folder) {
    std::string name = folder / "memlane_transfers.XXXXXX";
    descriptor_ = mkstemp(name.data());
    if (descriptor_ < 0) {
      throw std::system_error(errno, std::generic_category(), "a new file in " + folder.string());
    }
    path_ = name;
  }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() {
    unlink(path_.c_str());
    close(descriptor_);
  }

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

  /// Does not wait for the disk.
  void write(std::span<const std::byte> bytes) const {
    for (std::size_t done = 0; done < bytes.size();) {
      done += moved(pwrite(descriptor_, &bytes[done], bytes.size() - done, done), "write");
    }
  }

  void drop_from_cache() const {
    fdatasync(descriptor_);
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
  }

  void read(std::span<std::byte> bytes, std::size_t offset = 0) const {
    for (std::size_t done = 0; done < bytes.size();) {
      done += moved(pread(descriptor_, &bytes[done], bytes.size() - done, offset + done), "read");
    }
  }

 private:
  std::size_t moved(ssize_t result, const char* call) const {
    if (result > 0) return result;
    const int code = result < 0 ? errno : EIO;
    throw std::system_error(code, std::generic_category(), call + (" " + path_.string()));
  }

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace memlane::bench::transfers
