// Checkpoints that are written by hand, so that they can be wrong.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>

#include <memlane/safetensors.hpp>

namespace memlane::testing {

/// For tests that save small files many times, and would wait long for a disk.
inline constexpr const char* kFolderInMemory = "/dev/shm";

/// An empty folder, which is removed at the end.
class ScratchFolder {
 public:
  explicit ScratchFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path operator/(const std::string& name) const {
    return path_ / name;
  }
  /// Makes the folders on the way too.
  std::filesystem::path write(const std::string& name,  // NOLINT(modernize-use-nodiscard)
                              const std::string& bytes) const;
  /// Everything within it, hidden or not, by relative path. A folder's bytes are "/".
  [[nodiscard]] std::map<std::string, std::string> contents() const;

 private:
  std::filesystem::path path_;
};

/// The length of `json`, then that, and then `data`.
[[nodiscard]] std::string stored(const std::string& json, const std::string& data = {});
/// One member of a header. `shape` is without its brackets.
[[nodiscard]] std::string member(const std::string& name, const std::string& dtype,
                                 const std::string& shape, std::size_t begin, std::size_t end);

[[nodiscard]] std::string seeded_bytes(std::size_t count, unsigned seed);
[[nodiscard]] std::string bytes_in(const MemoryView& memory);
[[nodiscard]] std::size_t count_descriptors();

}  // namespace memlane::testing
