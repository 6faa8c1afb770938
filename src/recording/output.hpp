#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

namespace memlane::detail::recording {

/// What to do about a file that another process has.
enum class Claim : std::uint8_t {
  or_fail,  ///< Fail if it is still recording there.
  /// In that case, put this process's id before the file's extension. If it has ended, its
  /// recording is kept under its own id.
  or_beside,
  unused_or_beside,  ///< Take a name with this process's id too if the file is not empty.
};

/// A recording's file, which no other process writes. Every failure throws `FileError`.
class Output {
 public:
  Output(std::filesystem::path path, Claim claim);
  ~Output();
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  /// A closed pipe or a limit on the file's size raises no signal.
  void write(std::string_view bytes);
  /// Empties the file, unless it is a pipe or a device.
  void restart();

 private:
  /// The public constructor delegates to this one, so that the destructor follows its failures.
  explicit Output(std::filesystem::path path) noexcept : path_(std::move(path)) {}

  [[nodiscard]] bool take(Claim claim);
  void open_beside();
  /// Keeps the recording that the file holds, if any, under the id of the process that made it.
  void save_earlier() const;
  [[noreturn]] void fail(const char* action, int code) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace memlane::detail::recording
