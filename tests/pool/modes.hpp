// The three ways in which a pool backs its blocks, on every backend and kind of memory.
#pragma once

#include <optional>
#include <ostream>
#include <vector>

#include <memlane/pool.hpp>

#include "kit/rig.hpp"

namespace memlane::testing {

enum class Mode { usual, fixed_pages, pass_through };

struct PoolTarget {
  Target target;
  Mode mode;
};

inline std::ostream& operator<<(std::ostream& out, const PoolTarget& each) {
  return out << each.target.type << '_' << each.target.kind
             << (each.mode == Mode::usual         ? ""
                 : each.mode == Mode::fixed_pages ? "_fixed_pages"
                                                  : "_pass_through");
}

inline std::vector<PoolTarget> every_pool() {
  std::vector<PoolTarget> targets;
  for (const Target& target : every_kind()) targets.push_back({target, Mode::usual});
  for (const Target& target : every_backend()) {
    targets.push_back({target, Mode::fixed_pages});
    targets.push_back({target, Mode::pass_through});
  }
  return targets;
}

class PoolTest : public ::testing::TestWithParam<PoolTarget> {
 protected:
  void SetUp() override {
    if (on_gpu() && gpu_count() == 0) GTEST_SKIP() << "no GPU";
  }

  static bool on_gpu() { return GetParam().target.type == DeviceType::cuda; }
  static Mode mode() { return GetParam().mode; }
  static Device device() { return on_gpu() ? Device::cuda(0) : Device::cpu(); }
  /// The device whose streams can queue work on the memory.
  static Device worker() {
    return GetParam().target.kind == MemoryKind::host ? Device::cpu() : device();
  }
  /// Whether returning memory to the driver waits for every stream.
  static bool release_waits() {
    return on_gpu() && worker() == device() &&
           (mode() != Mode::usual || GetParam().target.kind != MemoryKind::device);
  }

  static Pool new_pool(std::optional<std::size_t> limit = std::nullopt) {
    return Pool(device(), {.limit = limit,
                           .kind = GetParam().target.kind,
                           .move_pages = mode() != Mode::fixed_pages,
                           .pass_through = mode() == Mode::pass_through});
  }
};

#define MEMLANE_TEST_ON_POOLS(suite, targets)                     \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(targets), \
                           ::testing::PrintToStringParamName())

}  // namespace memlane::testing
