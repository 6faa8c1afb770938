// What each kind of diagnosis adds to a call of the pool, on the device that `Device::best` gives.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <memlane/memlane.hpp>

#include "writers/json.hpp"

namespace {

constexpr int kRounds = 40;
/// Small, so that it is full for nearly all of a round.
constexpr std::size_t kRingBytes = std::size_t{64} << 10;

struct Case {
  const char* name;
  int calls;
  std::function<void()> prepare;
  memlane::GuardMode guard = memlane::GuardMode::off;
  double best_ns = 1e18;
};

/// Keeps 32 blocks live, of which four are large.
double nanoseconds_per_call(const memlane::Pool& pool, const memlane::Stream& stream, int calls) {
  std::array<void*, 32> blocks{};
  const auto replace = [&](std::size_t turn) {
    const std::size_t slot = turn * 7 % blocks.size();
    pool.deallocate(blocks[slot], stream);
    blocks[slot] = pool.allocate((slot + 1) << (slot % 8 == 0 ? 20 : 9), stream);
  };
  for (std::size_t turn = 0; turn != 2 * blocks.size(); ++turn) replace(turn);
  const auto start = std::chrono::steady_clock::now();
  for (int turn = 0; turn != calls / 2; ++turn) replace(static_cast<std::size_t>(turn));
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  for (void* block : blocks) pool.deallocate(block, stream);
  return time.count() / calls;
}

void measure(const std::filesystem::path& file, bool as_json) {
  const memlane::Device device = memlane::Device::best();
  const memlane::Stream stream(device);
  std::optional<memlane::Scope> scope;
  std::vector<Case> cases = {
      {"switched off", 100'000, [] {}},
      {"in a scope", 100'000, [&] { scope.emplace("benchmark"); }},
      {"recording", 100'000, [&] { memlane::start_recording(file); }},
      {"recording to a ring", 100'000, [&] { memlane::start_recording(file, {kRingBytes}); }},
      {"with call sites", 2'000, [] { memlane::set_call_sites(true); }},
      {"guard mode", 32, [] {}, memlane::GuardMode::on},
  };
  // The cases take turns, so that a busy moment of the machine spoils no case's every round.
  for (int round = 0; round != kRounds; ++round) {
    for (Case& each : cases) {
      const memlane::Pool pool(device, {.guard = each.guard});
      each.prepare();
      each.best_ns = std::min(each.best_ns, nanoseconds_per_call(pool, stream, each.calls));
      scope.reset();
      memlane::stop_recording();
      memlane::set_call_sites(false);
    }
  }
  if (as_json) {
    memlane::bench::Json times;
    for (const Case& each : cases) times[each.name] = each.best_ns;
    std::puts(memlane::bench::to_text(times).c_str());
    return;
  }
  std::printf("%-22s%12s%12s\n", to_string(device).c_str(), "ns a call", "added");
  for (const Case& each : cases) {
    std::printf("%-22s%12.1f%12.1f\n", each.name, each.best_ns, each.best_ns - cases[0].best_ns);
  }
}

}  // namespace

int main(int count, char** arguments) {
  try {
    bool as_json = false;
    CLI::App app("Times what each kind of diagnosis adds to a call of the pool.");
    app.add_flag("--json", as_json, "Print JSON");
    try {
      app.parse(count, arguments);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : 2;
    }
    const auto file = std::filesystem::temp_directory_path() /
                      ("memlane-benchmark-" + std::to_string(getpid()) + ".trace");
    measure(file, as_json);
    std::filesystem::remove(file);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "memlane_diagnostics: %s\n", error.what());
    return 1;
  }
}
