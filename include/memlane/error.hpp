// The exceptions that memlane adds to the standard ones.
#pragma once

#include <cstddef>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>

#include <memlane/export.hpp>

namespace memlane {

/// A request that could not be met. The pool works afterwards.
///
/// A request whose size would wrap throws this too. A plain `std::bad_alloc` means that the host
/// has no memory for memlane's own records; live blocks are then unchanged.
class MEMLANE_API OutOfMemory : public std::bad_alloc {
 public:
  /// The request, and how things stood when it failed.
  struct Figures {
    std::size_t requested_bytes = 0;  ///< The request that failed.
    std::size_t live_bytes = 0;       ///< As in `PoolStats`.
    std::size_t reserved_bytes = 0;   ///< As in `PoolStats`.
    std::size_t free_bytes = 0;       ///< On the device, outside the pool.
    std::optional<std::size_t> limit = std::nullopt;
    /// A request of this size would have succeeded. It errs low: it leaves out up to a few pages,
    /// and the holes between another framework's blocks.
    std::size_t largest_request_bytes = 0;
    /// Of a GPU's own memory, held by other pools, libraries and processes. Else zero.
    std::size_t outside_bytes = 0;
  };

  explicit OutOfMemory(const std::string& message);
  OutOfMemory(const std::string& message, const Figures& figures);

  [[nodiscard]] const char* what() const noexcept override;
  [[nodiscard]] const Figures& figures() const noexcept { return figures_; }

 private:
  std::runtime_error message_;  // Unlike a string, copies without throwing.
  Figures figures_;
};

/// A pointer that the pool does not own, or has already freed.
class MEMLANE_API InvalidPointer : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// CUDA cannot be used in this process; the message says why.
class MEMLANE_API DeviceUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The driver or the operating system refused a call.
class MEMLANE_API DeviceError : public std::runtime_error {
 public:
  DeviceError(const std::string& message, int code) : std::runtime_error(message), code_(code) {}

  /// The `CUresult` on a GPU, the `errno` on the CPU.
  [[nodiscard]] int code() const noexcept { return code_; }

 private:
  int code_;
};

/// A call that would have ruined a graph capture. It was not made, so the capture is still valid.
class MEMLANE_API CaptureError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// A copy or fill was stopped through its `std::stop_token`.
class MEMLANE_API Cancelled : public std::runtime_error {
 public:
  Cancelled(const std::string& message, std::size_t bytes_done)
      : std::runtime_error(message), bytes_done_(bytes_done) {}

  /// The length of the prefix that was written. Nothing after it was.
  [[nodiscard]] std::size_t bytes_done() const noexcept { return bytes_done_; }

 private:
  std::size_t bytes_done_;
};

/// A file could not be opened, read or written. `code()` compares with `std::errc`.
class MEMLANE_API FileError : public std::system_error {
 public:
  /// `message` is the whole of `what()`.
  FileError(const std::string& message, std::error_code code)
      : std::system_error(code), message_(message) {}

  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;
};

}  // namespace memlane
