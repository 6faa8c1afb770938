#include "base/usable_cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

#include "base/control_groups.hpp"
#include "base/immortal.hpp"

namespace memlane::detail {
namespace {

std::optional<std::size_t> cores_of(const ControlGroup& group) {
  std::size_t quota = 0;
  std::size_t period = 0;
  if (group.version == 2) {
    std::ifstream(group.folder / "cpu.max") >> quota >> period;
  } else {
    quota = read_number(group.folder / "cpu.cfs_quota_us").value_or(0);
    period = read_number(group.folder / "cpu.cfs_period_us").value_or(0);
  }
  if (quota == 0 || period == 0) return std::nullopt;
  return std::max<std::size_t>(quota / period, 1);
}

bool read_process_affinity(cpu_set_t& cores) noexcept {
  return sched_getaffinity(getpid(), sizeof(cores), &cores) == 0;
}

}  // namespace

std::optional<std::size_t> quota_cores(const std::filesystem::path& root) {
  std::optional<std::size_t> least;
  for (const ControlGroup& group : control_groups(root, "cpu")) {
    if (const auto cores = cores_of(group)) least = std::min(*cores, least.value_or(*cores));
  }
  return least;
}

std::size_t usable_cores() {
  static constinit Immortal<std::size_t> quota;
  cpu_set_t allowed;
  const std::size_t cores = read_process_affinity(allowed)
                                ? static_cast<std::size_t>(CPU_COUNT(&allowed))
                                : std::thread::hardware_concurrency();
  return std::clamp<std::size_t>(
      cores, 1, quota.get([] { return new std::size_t(quota_cores().value_or(SIZE_MAX)); }));
}

void adopt_process_affinity() noexcept {
  cpu_set_t allowed;
  if (read_process_affinity(allowed)) sched_setaffinity(0, sizeof(allowed), &allowed);
}

}  // namespace memlane::detail
