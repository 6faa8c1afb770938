// A copy between a byte range of a file and memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "transfer/endpoint.hpp"
#include "transfer/file.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

class FileCopy final : public Operation {
 public:
  /// With no `file_offset`, the bytes are all that the file holds, or is to hold. A file to be read
  /// is opened now, and its size checked. `bytes` may be zero.
  FileCopy(std::filesystem::path path, File::Mode mode, std::optional<std::uint64_t> file_offset,
           const Endpoint& memory, std::size_t bytes);

  /// Opens, or creates, a file to be written.
  void accept() override;
  std::size_t run(const Progress& progress) override;

 private:
  void require_long_enough() const;
  std::size_t move_bytes(const Progress& progress) const;

  std::filesystem::path path_;
  bool writes_;
  bool is_whole_;
  std::uint64_t file_offset_;
  Endpoint memory_;
  std::optional<File> file_;
};

}  // namespace memlane::detail
