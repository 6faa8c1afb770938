// The pool's performance targets, each beside what the run measured.
#pragma once

#include <string>
#include <vector>

#include "replay/report/results.hpp"

namespace memlane::bench {

enum class Verdict {
  met,
  missed,
  incomplete,  ///< Met against the peers that ran, but one did not.
  unmeasured,
  gpu_only,  ///< The figure is for information: the CPU has no such target.
};

struct Target {
  std::string figure;
  std::string goal;
  std::string measured = {};
  Verdict verdict = Verdict::missed;
};

/// The targets for which the run has the data, against the peers of that type of device.
[[nodiscard]] std::vector<Target> judge_targets(const Results& results, DeviceType device);
[[nodiscard]] std::string describe(Verdict verdict);

}  // namespace memlane::bench
