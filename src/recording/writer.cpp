#include "recording/writer.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "origin/origin.hpp"
#include "origin/site.hpp"

namespace memlane::detail::recording {
namespace {

/// A program that probes by failing would otherwise do little but dump.
constexpr std::uint64_t kNanosecondsBetweenDumps = 1'000'000'000;

std::string command_line() {
  std::string command(kLongestText, '\0');
  std::ifstream file("/proc/self/cmdline", std::ios::binary);
  file.read(command.data(), kLongestText);
  command.erase(command.find_last_not_of('\0') + 1);
  std::ranges::replace(command, '\0', ' ');
  return command;
}

/// True the first time that it is asked about an id.
bool is_new(std::vector<bool>& known, std::uint64_t id) {
  if (id >= known.size()) known.resize(2 * id);
  if (known[id]) return false;
  known[id] = true;
  return true;
}

}  // namespace

Writer::Writer(const Destination& destination)
    : output_(destination.path, destination.claim), opening_(kMagic) {
  if (destination.ring_bytes != 0) ring_.emplace(destination.ring_bytes);
  const std::chrono::nanoseconds epoch = std::chrono::system_clock::now().time_since_epoch();
  const std::string command = command_line();
  const Record process{.id = static_cast<std::uint64_t>(getpid()),
                       .epoch_ns = static_cast<std::uint64_t>(epoch.count()),
                       .is_ring = ring_ ? 1U : 0U,
                       .text = command};
  opening_ += static_cast<char>(kVersion);
  opening_.append(buffer_.data(), encoder_.encode(Kind::process, process, buffer_.data()));
  output_.restart();
  output_.write(opening_);
}

void Writer::define(Kind kind, const Record& definition) {
  make_room();
  end_ = encoder_.encode(kind, definition, end_);
}

void Writer::define_scope(std::uint64_t id) {
  if (id == 0 || !is_new(known_scopes_, id)) return;
  const ScopeNode& scope = scope_with(static_cast<ScopeId>(id));
  const ScopeId parent = scope.parent != nullptr ? scope.parent->id : 0;
  define_scope(parent);
  define(Kind::scope, {.id = id, .parent = parent, .text = scope.tag});
}

void Writer::define_site(std::uint64_t id) {
  if (id == 0 || !is_new(known_sites_, id)) return;
  const Site& site = site_with(static_cast<SiteId>(id));
  define_site(site.caller);
  define(Kind::site, {.id = id,
                      .parent = site.caller,
                      .line = site.line,
                      .text = site.file,
                      .detail = site.function});
}

void Writer::set_state(std::uint64_t now, const Context& context) noexcept {
  if (now != time_) end_ = encoder_.encode(Kind::time, {.time_ns = now - start_}, end_);
  if (context != context_) {
    end_ = encoder_.encode(
        Kind::context, {.pool = context.pool, .thread = context.thread, .stream = context.stream},
        end_);
  }
  time_ = now;
  context_ = context;
}

// A dump that is put off must still come while the ring has the failure that it is for.
void Writer::pass_piece() {
  if (!ring_ || !owes_dump_) return flush();
  bytes_while_owing_ += static_cast<std::size_t>(end_ - buffer_.data());
  bytes_while_owing_ >= ring_->capacity() / 2 ? dump() : flush();
}

void Writer::flush() {
  const std::string_view piece(buffer_.data(), end_);
  if (piece.empty()) return;
  ring_ ? ring_->add(piece) : output_.write(piece);
  end_ = buffer_.data();
  time_ = 0;
  context_ = {};
}

void Writer::note_failure() {
  owes_dump_ = ring_.has_value();
  tend();
}

void Writer::tend() {
  if (!ring_) return flush();
  if (owes_dump_ && (!dumped_at_ || read_clock() - *dumped_at_ >= kNanosecondsBetweenDumps)) dump();
}

void Writer::finish() {
  if (!ring_) {
    flush();
    write_end();
  } else if (owes_dump_ || !dumped_at_) {
    dump();
  }
}

void Writer::dump() {
  flush();
  output_.restart();
  output_.write(opening_);
  ring_->dump(output_);
  write_end();
  owes_dump_ = false;
  bytes_while_owing_ = 0;
  dumped_at_ = read_clock();
}

void Writer::write_end() {
  output_.write({buffer_.data(), encoder_.encode(Kind::end, {}, buffer_.data())});
}

}  // namespace memlane::detail::recording
