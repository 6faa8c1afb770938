#include "recording/recorder.hpp"

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/at_scope_end.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/message.hpp"
#include "base/spin_lock.hpp"
#include "origin/watchers.hpp"
#include "recording/writer.hpp"

namespace memlane::detail::recording {
namespace {

/// The most of its past that a killed process loses.
constexpr std::chrono::milliseconds kTendingInterval{50};

constinit std::atomic<std::uint64_t> pools_seen{0};

std::uint64_t thread_number() noexcept {
  static constinit std::atomic<std::uint64_t> threads_seen{0};
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::uint64_t number = 0;
  if (number == 0) number = ++threads_seen;
  return number;
}

class Recorder final : private ForkParticipant {
 public:
  static Recorder& instance() {
    static constinit Immortal<Recorder> recorder;
    return recorder.get([] { return new Recorder; });
  }

  // All of this needs `lock`.

  void open(const Destination& destination) {
    auto fresh = std::make_unique<Writer>(destination);
    start_tending(++recording_number);
    writer = std::move(fresh);
    failure = nullptr;
    set_watching(Watcher::recorder, true);
  }

  /// Returns the writer, unfinished.
  std::unique_ptr<Writer> close() noexcept {
    ++recording_number;
    wanted.reset();
    set_watching(Watcher::recorder, false);
    return std::move(writer);
  }

  /// Ends the recording for the exception being handled.
  void give_up() noexcept {
    report_current_exception("warning: nothing more is recorded");
    failure = std::current_exception();
    close();
  }

  SpinLock lock;
  std::unique_ptr<Writer> writer;
  std::optional<Destination> wanted;  ///< By `start_when_needed`.
  std::exception_ptr failure;

 private:
  void start_tending(std::uint64_t number) {
    // The thread inherits this mask, and so leaves the program's signals to the program's threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const AtScopeEnd restore([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    std::thread([this, number] { tend(number); }).detach();
  }

  void tend(std::uint64_t number) noexcept {
    pthread_setname_np(pthread_self(), "memlane-record");
    while (true) {
      std::this_thread::sleep_for(kTendingInterval);
      const std::lock_guard guard(lock);
      if (recording_number.load() != number) return;
      try {
        writer->tend();
      } catch (...) {
        give_up();
      }
    }
  }

  void before_fork() noexcept override { lock.lock(); }
  void after_fork(bool in_child) noexcept override {
    if (in_child) {
      ++recording_number;
      writer.reset();
      failure = nullptr;
      // The parent may have let the file go by the time that this process needs one.
      if (wanted) wanted->claim = Claim::unused_or_beside;
      set_watching(Watcher::recorder, wanted.has_value());
    }
    lock.unlock();
  }

  ForkRegistration registration_{*this, ForkRank::recorder};
};

template <typename Write>
[[gnu::always_inline]] inline void note(const Subject& pool, Write write) noexcept {
  if (!is_introduced(pool)) return;
  Recorder& recorder = Recorder::instance();
  const std::lock_guard guard(recorder.lock);
  if (!is_introduced(pool)) return;
  try {
    write(*recorder.writer);
  } catch (...) {
    recorder.give_up();
  }
}

Context context_of(const Subject& pool, std::uint64_t stream = kNoStream) noexcept {
  return {pool.id, thread_number(), stream};
}

[[gnu::always_inline]] inline Record record_of(std::uint64_t address, const Request& request) {
  return {.address = address,
          .bytes = request.bytes,
          .alignment = request.alignment,
          .scope = request.scope,
          .site = request.site,
          .text = request.name};
}

void define_pool(Writer& writer, const Subject& pool, const PoolFacts& facts) {
  writer.define(Kind::pool,
                {.bytes = facts.limit, .id = pool.id, .text = facts.device, .detail = facts.kind});
}

}  // namespace

Subject::Subject() noexcept : id(++pools_seen) {}

void start(const Destination& destination) {
  Recorder& recorder = Recorder::instance();
  const std::lock_guard guard(recorder.lock);
  if (recorder.writer || recorder.wanted) throw std::logic_error("a recording is under way");
  recorder.open(destination);
}

void start_when_needed(const Destination& destination) {
  Recorder& recorder = Recorder::instance();
  const std::lock_guard guard(recorder.lock);
  if (recorder.writer || recorder.wanted) return;
  recorder.wanted = destination;
  set_watching(Watcher::recorder, true);
}

void stop() {
  Recorder& recorder = Recorder::instance();
  const std::lock_guard guard(recorder.lock);
  if (const std::unique_ptr<Writer> writer = recorder.close()) writer->finish();
  if (recorder.failure) std::rethrow_exception(std::exchange(recorder.failure, nullptr));
}

void pass_lock() { const std::lock_guard guard(Recorder::instance().lock); }

void stop_at_exit() noexcept {
  try {
    if (is_watching(Watcher::recorder)) stop();
  } catch (...) {
    report_current_exception("warning");
  }
}

void introduce(Subject& pool, const PoolFacts& facts, std::size_t reserved,
               const std::vector<LiveRecord>& live) noexcept {
  Recorder& recorder = Recorder::instance();
  const std::lock_guard guard(recorder.lock);
  try {
    if (!recorder.writer && recorder.wanted) recorder.open(*recorder.wanted);
    if (!recorder.writer || is_introduced(pool)) return;
    Writer& writer = *recorder.writer;
    define_pool(writer, pool, facts);
    if (reserved != 0) writer.write_event(Kind::reserved, {pool.id}, {.bytes = reserved});
    for (const LiveRecord& block : live) {
      writer.write_event(Kind::live, {pool.id}, record_of(block.address, block.request));
    }
    pool.introduced_to.store(recording_number.load());
  } catch (...) {
    recorder.give_up();
  }
}

void note_facts(const Subject& pool, const PoolFacts& facts) noexcept {
  note(pool, [&](Writer& writer) { define_pool(writer, pool, facts); });
}

void note_allocation(const Subject& pool, std::uint64_t address, const Request& request) noexcept {
  note(pool, [&](Writer& writer) {
    writer.write_event(Kind::allocate, context_of(pool, request.stream),
                       record_of(address, request));
  });
}

void note_failure(const Subject& pool, const Request& request, std::size_t available) noexcept {
  note(pool, [&](Writer& writer) {
    Record failure = record_of(0, request);
    failure.available = available;
    writer.write_event(Kind::fail, context_of(pool, request.stream), failure);
    writer.note_failure();
  });
}

void note_free(const Subject& pool, std::uint64_t stream, std::uint64_t address) noexcept {
  note(pool, [&](Writer& writer) {
    writer.write_event(Kind::free, context_of(pool, stream), {.address = address});
  });
}

void note_use(const Subject& pool, std::uint64_t stream, std::uint64_t address) noexcept {
  note(pool, [&](Writer& writer) {
    writer.write_event(Kind::use, context_of(pool, stream), {.address = address});
  });
}

void note_rename(const Subject& pool, std::uint64_t address, std::string_view name) noexcept {
  note(pool, [&](Writer& writer) {
    writer.write_event(Kind::rename, context_of(pool), {.address = address, .text = name});
  });
}

void note_reserved(const Subject& pool, std::size_t bytes) noexcept {
  note(pool, [&](Writer& writer) {
    writer.write_event(Kind::reserved, context_of(pool), {.bytes = bytes});
  });
}

void note_close(const Subject& pool) noexcept {
  note(pool, [&](Writer& writer) { writer.write_event(Kind::close, context_of(pool), {}); });
}

}  // namespace memlane::detail::recording
