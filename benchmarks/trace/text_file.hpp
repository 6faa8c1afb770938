// Reads a text file however it was saved.
#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

namespace memlane::bench {

/// Input that cannot be used. The message starts with the file, and the line where there is one.
class BadTrace : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The file's text as UTF-8 with no byte-order mark and "\n" for every line end. Gzip and UTF-16
/// are told by content. Throws `BadTrace`.
[[nodiscard]] std::string read_text_file(const std::filesystem::path& file);

}  // namespace memlane::bench
