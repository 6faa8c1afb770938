// An importer's line to one exporter. All its imports from there share it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "sharing/protocol.hpp"
#include "sharing/socket.hpp"

namespace memlane::detail::sharing {

/// Thread-safe.
class Connection {
 public:
  /// Null if the exporter has ended.
  [[nodiscard]] static std::shared_ptr<Connection> to(std::uint64_t exporter);
  Connection(std::uint64_t exporter, Descriptor socket) noexcept
      : exporter_(exporter), socket_(std::move(socket)) {}

  [[nodiscard]] std::uint64_t exporter() const noexcept { return exporter_; }
  [[nodiscard]] std::uint64_t new_lease() noexcept { return ++last_lease_; }

  /// Throws `std::invalid_argument` if the exporter has ended or does not know what is meant, and
  /// `DeviceError` if it fails or does not answer.
  Answer ask(Question question, Descriptor* attached = nullptr);
  /// Whether a question has found the exporter gone.
  [[nodiscard]] bool has_ended() const noexcept { return has_ended_; }
  /// Does nothing in a forked child.
  void release(std::uint64_t lease) noexcept;

 private:
  void require_delivered(Delivery delivery);

  std::uint64_t exporter_;
  Descriptor socket_;
  std::atomic<std::uint64_t> last_lease_{0};
  std::atomic<bool> has_ended_{false};
  std::mutex asking_;
  std::uint64_t last_question_ = 0;
};

[[noreturn]] void throw_exporter_gone();

}  // namespace memlane::detail::sharing
