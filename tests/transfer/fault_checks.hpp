// What the sweeps over buffers, transfers and shared memory have in common.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <span>
#include <sstream>
#include <string>

#include <memlane/pool.hpp>

#include "device/cpu/cpu_backend.hpp"
#include "kit/faults.hpp"
#include "kit/rig.hpp"
#include "kit/sanitizers.hpp"

namespace memlane::testing {

/// The faults after which nothing may be lost. They strike the library's own threads too.
inline constexpr std::array<Fault, 5> kRecoverableFaults = {{{Failing::allocation, false, true},
                                                             {Failing::allocation, true, true},
                                                             {Failing::system_call, true, true},
                                                             {Failing::driver_memory, true, true},
                                                             {Failing::driver_call, false, true}}};

inline constexpr auto kHostFaults = std::span(kRecoverableFaults).first<3>();

inline std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// What is held of the default pools, the driver and the system, once idle memory has gone back.
inline std::string holdings(const Device& device) {
  detail::finish_cpu_streams();
  std::string text;
  for (const Pool& pool : {device.pool(), Device::cpu().pool()}) {
    pool.device().default_stream().synchronize();
    pool.trim();
    text += std::to_string(pool.stats().live_blocks) + " blocks, ";
  }
  return text + std::to_string(open_descriptors()) + " descriptors, " + driver_census();
}

/// Whether any number in one such text is higher than its fellow in the other.
inline bool holds_more(const std::string& after, const std::string& before) {
  std::istringstream now(after);
  std::istringstream then(before);
  for (std::string one, other; now >> one && then >> other;) {
    if (one != other && std::stoull(one) > std::stoull(other)) return true;
  }
  return false;
}

/// Sweeps `round` under each fault, and expects that to leave nothing behind. A first
/// round without a fault makes what the library keeps.
inline void expect_recovery(const Device& device, const std::function<void(Trial&)>& round,
                            std::span<const Fault> faults = kRecoverableFaults) {
  if (device.type() == DeviceType::cuda && !on_fake_driver()) {
    GTEST_SKIP() << "the faults would strike inside a real driver too";
  }
  Trial faultless({Failing::allocation}, PTRDIFF_MAX);
  round(faultless);
  std::size_t strikes = 0;
  // ThreadSanitizer makes a round dear, and one sort of fault shows it the same threads as all.
  for (const Fault& fault : kUnderTsan ? faults.first(1) : faults) {
    std::string before = holdings(device);
    strikes += sweep(fault, round);
    const auto is_settled = [&] { return !holds_more(holdings(device), before); };
    if (::testing::Test::HasFailure() || is_settled()) continue;
    // A spare that was made on the way is made once. A leak is made again.
    before = holdings(device);
    sweep(fault, round);
    ASSERT_TRUE(eventually(is_settled))
        << fault << "\nbefore: " << before << "\nafter:  " << holdings(device);
  }
  EXPECT_GT(strikes, 0U);
}

}  // namespace memlane::testing
