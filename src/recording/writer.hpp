#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "recording/format.hpp"
#include "recording/output.hpp"
#include "recording/ring.hpp"

namespace memlane::detail::recording {

struct Destination {
  std::filesystem::path path;
  Claim claim = Claim::or_fail;
  std::size_t ring_bytes = 0;
};

/// Whose event it is.
struct Context {
  std::uint64_t pool = 0;
  std::uint64_t thread = 0;
  std::uint64_t stream = kNoStream;

  bool operator==(const Context&) const noexcept = default;
};

/// One recording, for one thread at a time. After a call has thrown it is of no more use.
class Writer {
 public:
  explicit Writer(const Destination& destination);

  /// Writes what the event needs before it: the time, the context, its scope and its site.
  [[gnu::always_inline]] void write_event(Kind kind, const Context& context, const Record& event) {
    if (event.scope != 0) define_scope(event.scope);
    if (event.site != 0) define_site(event.site);
    make_room();
    const std::uint64_t now = read_clock();
    if (now != time_ || context != context_) set_state(now, context);
    end_ = encoder_.encode(kind, event, end_);
  }
  void define(Kind kind, const Record& definition);

  /// Makes sure that a request's failure reaches the file, as the process may not last.
  void note_failure();
  /// Passes on what has been waiting. Call it every so often.
  void tend();
  void finish();

 private:
  static constexpr std::size_t kPieceBytes = std::size_t{64} << 10;

  /// The coarse clock costs a quarter of what the fine one does.
  [[nodiscard]] static std::uint64_t read_clock() noexcept {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return static_cast<std::uint64_t>(now.tv_sec * 1'000'000'000 + now.tv_nsec);
  }

  void make_room() {
    if (end_ >= buffer_.data() + kPieceBytes) pass_piece();
  }
  void pass_piece();
  void flush();
  void set_state(std::uint64_t now, const Context& context) noexcept;
  void define_scope(std::uint64_t id);
  void define_site(std::uint64_t id);
  void dump();
  void write_end();

  Output output_;
  std::string opening_;  // The header and the `process` record.
  std::optional<RecentPast> ring_;
  std::optional<std::uint64_t> dumped_at_;
  bool owes_dump_ = false;
  std::size_t bytes_while_owing_ = 0;
  std::vector<bool> known_scopes_;
  std::vector<bool> known_sites_;

  const std::uint64_t start_ = read_clock();
  std::uint64_t time_ = 0;
  Context context_;
  Encoder encoder_;
  /// Past a piece there is room for an event and its state.
  std::array<char, kPieceBytes + 2 * kLongestRecord> buffer_{};
  char* end_ = buffer_.data();
};

}  // namespace memlane::detail::recording
