#include "sharing/connection.hpp"

#include <cerrno>
#include <stdexcept>
#include <string>

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "base/per_process.hpp"
#include "base/weak_table.hpp"

namespace memlane::detail::sharing {

void throw_exporter_gone() {
  throw std::invalid_argument(
      "the exporter has ended, or is on another machine or in another network namespace");
}

std::shared_ptr<Connection> Connection::to(std::uint64_t exporter) {
  static constinit PerProcess<WeakTable<std::uint64_t, Connection>> connections;
  return connections.get().find_or_make(exporter, [&] {
    Descriptor socket = connect_to(exporter);
    return socket ? std::make_shared<Connection>(exporter, std::move(socket)) : nullptr;
  });
}

void Connection::require_delivered(Delivery delivery) {
  if (delivery == Delivery::done) return;
  if (delivery == Delivery::closed) {
    has_ended_ = true;
    throw_exporter_gone();
  }
  throw DeviceError("the exporter has not answered for " + std::to_string(kPatienceSeconds) + " s",
                    ETIMEDOUT);
}

Answer Connection::ask(Question question, Descriptor* attached) {
  const std::lock_guard guard(asking_);
  question.number = ++last_question_;
  require_delivered(send_message(socket_, std::as_bytes(std::span(&question, 1))));
  Answer answer;
  Descriptor received;
  // Answers to questions that were given up on may come first.
  while (answer.number != question.number) {
    const Delivery delivery =
        receive_message(socket_, std::as_writable_bytes(std::span(&answer, 1)), received);
    // A copy takes as long as its size asks, and may wait behind others.
    if (delivery != Delivery::timed_out || question.ask != Ask::copy) require_delivered(delivery);
  }
  answer.text.back() = 0;
  if (answer.verdict == Verdict::unknown) throw_unknown_ticket();
  if (answer.verdict != Verdict::done) {
    throw DeviceError("in the exporter, " + escape(answer.text.data()),
                      static_cast<int>(answer.error_code));
  }
  if (attached == nullptr) return answer;
  if (!received) throw DeviceError("this process has too many open files to take a page", EMFILE);
  *attached = std::move(received);
  return answer;
}

void Connection::release(std::uint64_t lease) noexcept {
  const Question question{.ask = Ask::release, .lease = lease};
  try {
    send_message(socket_, std::as_bytes(std::span(&question, 1)));
  } catch (const std::exception&) {
    // The lease then ends with the connection.
  }
}

}  // namespace memlane::detail::sharing
