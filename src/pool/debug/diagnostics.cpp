#include "pool/debug/diagnostics.hpp"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <thread>

#include <memlane/recording.hpp>

#include "base/message.hpp"
#include "base/settings.hpp"
#include "origin/interned.hpp"
#include "origin/site.hpp"
#include "origin/watchers.hpp"
#include "pool/pool_core.hpp"
#include "pool/registry.hpp"
#include "recording/writer.hpp"

namespace memlane {
namespace detail {
namespace {

constinit std::atomic<bool> has_read_settings{false};
constinit std::atomic<bool> has_chosen_call_sites{false};
constinit std::atomic<bool> has_leak_reports{false};

constexpr std::chrono::seconds kLongestWaitAtExit{2};

void pass_pool_locks() {
  const auto none = [](const auto& /*item*/) { return false; };
  static_cast<void>(Interned<Site>::instance().find(0, none));
  static_cast<void>(Interned<ScopeNode>::instance().find(0, none));
  for_each_pool([](PoolCore& pool) {
    if (!pool.state.backend.is_lost()) static_cast<void>(pool.reports.stats());
  });
}

/// A signal's handler that calls `exit` may have interrupted the holder of a lock, which is then
/// never released. So another thread tries the locks first, and is left behind if it sticks.
bool can_pass(void (*pass_locks)(), const char* loss) noexcept {
  try {
    const auto has_passed = std::make_shared<std::atomic<bool>>(false);
    std::thread scout([=] {
      try {
        pass_locks();
      } catch (...) {
        // The real call meets this too, and reports it.
      }
      has_passed->store(true);
    });
    const auto deadline = std::chrono::steady_clock::now() + kLongestWaitAtExit;
    while (!has_passed->load()) {
      if (std::chrono::steady_clock::now() > deadline) {
        scout.detach();
        std::fprintf(stderr, "memlane: warning: a lock is still held at exit, so %s\n", loss);
        return false;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    scout.join();
  } catch (...) {
    // With no thread to spare, the ordinary exit matters more.
  }
  return true;
}

/// It runs after the program's own statics are destroyed, whose blocks are no leaks.
[[gnu::destructor]] void finish_diagnostics() noexcept {
  if (is_watching(Watcher::recorder) &&
      can_pass(recording::pass_lock, "the recording lacks its end")) {
    recording::stop_at_exit();
  }
  if (has_leak_reports.load() && can_pass(pass_pool_locks, "leaks are not reported")) {
    for_each_pool([](PoolCore& pool) { pool.reports.report_leaks(); });
  }
}

}  // namespace

void read_diagnostic_settings() {
  if (has_read_settings.load()) return;
  const std::optional<bool> call_sites = flag_setting("MEMLANE_CALL_SITES");
  const std::optional<std::size_t> ring_bytes = bytes_setting("MEMLANE_TRACE_RING");
  if (call_sites && !has_chosen_call_sites.load()) set_watching(Watcher::call_sites, *call_sites);
  if (const std::optional<std::string> path = text_setting("MEMLANE_TRACE")) {
    // `memlane run` has emptied the file, so whatever is there belongs to this run.
    const bool is_of_a_run = text_setting("_MEMLANE_RUN_TRACE") == path;
    std::error_code failure;
    const std::filesystem::path whole = std::filesystem::absolute(*path, failure);
    recording::start_when_needed(
        {failure ? std::filesystem::path(*path) : whole,
         is_of_a_run ? recording::Claim::unused_or_beside : recording::Claim::or_beside,
         ring_bytes.value_or(0)});
  }
  has_read_settings.store(true);
}

void check_guards_at_exit(DeviceType type) noexcept {
  static constinit std::atomic<bool> has_cpu{false};
  static constinit std::atomic<bool> has_gpu{false};
  if ((type == DeviceType::cpu ? has_cpu : has_gpu).exchange(true)) return;
  std::atexit([] {
    if (!can_pass(pass_pool_locks, "the guards are not checked")) return;
    for_each_pool([](PoolCore& pool) { pool.debug.check_guards_at_end(); });
  });
}

void report_leaks_at_exit() noexcept { has_leak_reports.store(true); }

}  // namespace detail

void start_recording(const std::filesystem::path& path, const RecordingOptions& options) {
  try {
    detail::read_diagnostic_settings();
    detail::recording::start({path, detail::recording::Claim::or_fail, options.ring_bytes});
  } catch (...) {
    detail::rethrow_within("start_recording");
  }
  detail::for_each_pool([](detail::PoolCore& pool) { pool.debug.recorder().introduce(); });
}

void stop_recording() {
  try {
    detail::read_diagnostic_settings();
    detail::recording::stop();
  } catch (...) {
    detail::rethrow_within("stop_recording");
  }
}

void set_call_sites(bool is_on) {
  detail::has_chosen_call_sites.store(true);
  detail::set_watching(detail::Watcher::call_sites, is_on);
}

}  // namespace memlane
