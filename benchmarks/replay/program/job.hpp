// One child process's work, and what it finds. Both cross the process boundary as plain bytes.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "replay/measure/live_blocks.hpp"
#include "replay/measure/random_sizes.hpp"
#include "replay/measure/scaling.hpp"
#include "replay/measure/timing.hpp"
#include "replay/measure/verify.hpp"
#include "replay/program/options.hpp"

namespace memlane::bench {

/// A string that owns no memory. Longer text is cut.
class FixedText {
 public:
  void assign(std::string_view text) noexcept {
    size_ = text.copy(letters_.data(), letters_.size());
  }
  [[nodiscard]] std::string str() const { return {letters_.data(), size_}; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

 private:
  std::array<char, 1024> letters_{};
  std::size_t size_ = 0;
};

struct TightRun {
  std::size_t limit = 0;
  FixedText failure = {};  ///< Empty if every pass completed.
};

/// Jobs fill this in as they go, so what was measured before a crash is kept.
struct Findings {
  FixedText version;
  FixedText missing;  ///< Why the allocator cannot be loaded.
  FixedText error;
  std::optional<Timing> timing;
  std::optional<TightRun> tight;
  std::optional<double> least_limit;
  std::optional<Verification> verified;
  std::optional<Verification> verified_tight;
  std::optional<Scaling> scaling;
  std::optional<LiveBlockCost> live_blocks;
  FixedText instructions_from;  ///< What counted them, or why nothing did.
  std::array<std::optional<RandomCost>, kMostRandomCases> random_sizes;
  Progress progress;
};

enum class JobKind {
  measure,
  sample,
  verify,
  scale,
  live_blocks,
  live_blocks_unhurried,
  random_sizes
};

struct Job {
  JobKind kind = JobKind::measure;
  FixedText allocator = {};
  FixedText device = {};
  Settings settings = {};
  std::size_t blocks = 0;  ///< For the jobs with live blocks.
};

/// Runs `job` in this process. A failure goes into `findings`. Only the first three kinds
/// have a trace.
void run_job(const Job& job, const std::filesystem::path& trace, Findings& findings) noexcept;

}  // namespace memlane::bench
