// Copies between byte ranges of files and memory, as one operation.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transfer/endpoint.hpp"
#include "transfer/file.hpp"
#include "transfer/file_layout.hpp"
#include "transfer/file_pass.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

class FileBatch final : public Operation {
 public:
  explicit FileBatch(File::Mode mode, RangeNotes::Observer observer = {});

  /// Gives the file's index. One to be read is opened and measured now. With a `descriptor`, the
  /// path is only its name.
  std::size_t add_file(std::filesystem::path path, std::optional<int> descriptor = std::nullopt);
  /// With no `file_offset`, the bytes are all that the file holds, or is to hold. `bytes` may be
  /// zero.
  void add(std::size_t file, std::optional<std::uint64_t> file_offset, const Endpoint& memory,
           std::size_t bytes, std::string_view name = {});

  /// Opens, or creates, the files to be written.
  void accept() override;
  std::size_t run(const Progress& progress) override;

 private:
  struct Target {
    std::filesystem::path path;
    std::optional<int> descriptor;
    /// What a file to be read has, or what one that is written whole is to have.
    std::optional<std::uint64_t> length = std::nullopt;
  };

  void require_long_enough(std::size_t file, std::optional<std::uint64_t> file_offset,
                           std::size_t bytes) const;
  void reserve_overwritten() const;
  std::size_t move_bytes(const Progress& progress) const;

  File::Mode mode_;
  std::vector<Target> targets_;
  std::vector<File> files_;
  /// A new one starts wherever the GPU changes.
  std::vector<FileLayout> layouts_;
  RangeNotes notes_;
};

}  // namespace memlane::detail
