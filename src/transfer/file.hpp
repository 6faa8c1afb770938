// An open file that several threads read or write at given offsets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/descriptor.hpp"

namespace memlane::detail {

/// Those that are open at once on one file share a descriptor, so any number of tasks may be
/// pending on it. Every failure is a `FileError` that names the file.
class File {
 public:
  enum class Mode { read, write };

  /// For writing, it is created if need be, and never cut.
  File(const std::filesystem::path& path, Mode mode);

  /// The path, in quotes.
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  /// Nothing for a device that has no end.
  [[nodiscard]] std::optional<std::uint64_t> size() const;

  void read(std::byte* to, std::uint64_t offset, std::size_t bytes) const;
  void write(const std::byte* from, std::uint64_t offset, std::size_t bytes) const;
  /// Takes the disk space for a range, if the file system can, and changes no byte.
  void reserve(std::uint64_t offset, std::size_t bytes) const;
  /// Drops the bytes of a regular file from `size` on.
  void cut(std::uint64_t size) const;
  /// Some file systems report a failed write only when a descriptor is closed.
  void confirm_writes() const;

 private:
  [[noreturn]] void fail(const char* action, int code) const;

  std::string name_;
  std::shared_ptr<const Descriptor> shared_;
  int descriptor_ = -1;
};

}  // namespace memlane::detail
