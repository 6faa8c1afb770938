#pragma once

#include "kit/rig.hpp"

namespace memlane::testing {

/// For tests that call the CUDA runtime, which cannot use the fake driver.
class RealGpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (on_fake_driver() || gpu_count() == 0) GTEST_SKIP() << "it needs a real GPU";
  }
};

}  // namespace memlane::testing
