// memlane_tests [--driver=fake|real] [GoogleTest's flags]
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <span>
#include <string_view>

#include "device/access.hpp"
#include "device/gpus.hpp"
#include "kit/gpu.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"

// The fork tests start stream workers in the child. Nothing that a child leaves matters, so
// neither does the second that ThreadSanitizer would wait for it at exit.
extern "C" const char* __tsan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "die_after_fork=0:atexit_sleep_ms=0";
}

namespace memlane::testing {
namespace {

constexpr int kUsageStatus = 2;
/// What CTest reports as skipped.
constexpr int kSkippedStatus = 77;

class DriverSupervisor : public ::testing::EmptyTestEventListener {
  /// The kit's own memory is taken now, so that no test sees it appear.
  void OnTestProgramStart(const ::testing::UnitTest& /*tests*/) override {
    for (int index = 0; index < gpus_used(); ++index) gpu::prepare(Device::cuda(index));
    expect_no_violations();
  }

  void OnTestEnd(const ::testing::TestInfo& /*test*/) override {
    expect_no_violations();
    for (int index = 0; index < gpus_used(); ++index) outlast_captures(Device::cuda(index));
    expect_no_violations();  // The next test counts its calls from zero.
  }

  static int gpus_used() { return on_fake_driver() ? gpu_count() : std::min(gpu_count(), 1); }

  /// For a while after a capture, memory that is freed on the default stream is not given back.
  static void outlast_captures(const Device& device) {
    detail::Backend& backend = detail::Access::backend(device);
    const NativeStream stream = device.default_stream().native();
    EXPECT_TRUE(eventually([&] { return backend.between_captures(stream, [] {}); }));
  }
};

int run(std::span<char*> arguments) {
  constexpr std::string_view kProgramFlag = "--program=";
  bool real = false;
  std::string_view program;
  for (const std::string_view argument : arguments) {
    if (argument == "--driver=real" || argument == "--driver=fake") {
      real = argument == "--driver=real";
    } else if (argument.starts_with(kProgramFlag)) {
      program = argument.substr(kProgramFlag.size());
    } else {
      std::cerr << "usage: memlane_tests [--driver=fake|real] [GoogleTest's flags]\n";
      return argument == "--help" ? 0 : kUsageStatus;
    }
  }
  // Streams that share a hardware queue with a stalled one can be held up by it.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  if (!real) use_fake_driver();
  if (!program.empty()) return Program::enter(program);
  if (real && gpu_count() == 0) {
    std::cout << "SKIPPED, no GPU: " << detail::count_gpus().obstacle << '\n';
    return kSkippedStatus;
  }
  ::testing::UnitTest::GetInstance()->listeners().Append(new DriverSupervisor);
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace memlane::testing

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  return memlane::testing::run(std::span(argv, static_cast<std::size_t>(argc)).subspan(1));
}
