#include "device/cpu/host_memory_info.hpp"

#include <cstdlib>
#include <fstream>

#include "base/usable_cores.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

namespace fs = std::filesystem;

/// A machine with 16 GiB, of which 12 are available, as files in a temporary folder.
class HostMemoryInfo : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "memlane-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
    write("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 4 kB\nMemAvailable: 12582912 kB");
  }

  void TearDown() override { fs::remove_all(root_); }

  template <typename Content>
  void write(const fs::path& file, const Content& content) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << content << '\n';
  }

  void expect_gibibytes(std::size_t free, std::size_t total) const {
    const MemInfo info = detail::host_memory_info(root_);
    EXPECT_EQ(info.free, free * kGiB);
    EXPECT_EQ(info.total, total * kGiB);
  }

  fs::path root_;
};

TEST_F(HostMemoryInfo, IsTheMachinesWithoutALimit) {
  expect_gibibytes(12, 16);
  write("proc/self/cgroup", "0::/job");
  write("sys/fs/cgroup/job/memory.max", "max");
  write("sys/fs/cgroup/job/memory.current", 9 * kGiB);
  expect_gibibytes(12, 16);
}

TEST_F(HostMemoryInfo, FollowsAVersion2LimitAndCountsCacheAsFree) {
  write("proc/self/cgroup", "0::/job");
  write("sys/fs/cgroup/job/memory.max", 4 * kGiB);
  write("sys/fs/cgroup/job/memory.current", 3 * kGiB);
  expect_gibibytes(1, 4);
  write("sys/fs/cgroup/job/memory.stat", "file 7\ninactive_file " + std::to_string(kGiB));
  expect_gibibytes(2, 4);
}

TEST_F(HostMemoryInfo, HasRoomInAGroupThatIsFullOfActiveCache) {
  write("proc/self/cgroup", "0::/");
  write("sys/fs/cgroup/memory.max", 8 * kGiB);
  write("sys/fs/cgroup/memory.current", 8 * kGiB);
  const std::string active = "active_file " + std::to_string(5 * kGiB);
  const std::string inactive = "inactive_file " + std::to_string(kGiB);
  write("sys/fs/cgroup/memory.stat", inactive + "\n" + active);
  expect_gibibytes(6, 8);

  write("proc/self/cgroup", "4:memory:/");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", 7 * kGiB);
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", 7 * kGiB);
  write("sys/fs/cgroup/memory/memory.stat", "active_file 7\ntotal_" + active);
  expect_gibibytes(5, 7);
}

TEST_F(HostMemoryInfo, FollowsAVersion1Limit) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job\n0::/");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  write("sys/fs/cgroup/memory/other/memory.limit_in_bytes", kGiB);
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", 8 * kGiB);
  write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", 5 * kGiB);
  write("sys/fs/cgroup/memory/job/memory.stat",
        "inactive_file 7\ntotal_inactive_file " + std::to_string(2 * kGiB));
  expect_gibibytes(5, 8);
}

TEST_F(HostMemoryInfo, IsBoundByEveryAncestor) {
  write("proc/self/cgroup", "0::/pod/job");
  write("sys/fs/cgroup/pod/memory.max", 8 * kGiB);
  write("sys/fs/cgroup/pod/memory.current", 7 * kGiB);
  write("sys/fs/cgroup/pod/job/memory.max", 4 * kGiB);
  write("sys/fs/cgroup/pod/job/memory.current", kGiB);
  expect_gibibytes(1, 4);
}

TEST_F(HostMemoryInfo, FindsAContainersLimitAtTheMount) {
  write("proc/self/cgroup", "0::/path/on/the/host");
  write("sys/fs/cgroup/memory.max", 2 * kGiB);
  expect_gibibytes(2, 2);
}

TEST_F(HostMemoryInfo, HasNothingFreeAboveTheLimit) {
  write("proc/self/cgroup", "0::/");
  write("sys/fs/cgroup/memory.max", 2 * kGiB);
  write("sys/fs/cgroup/memory.current", 3 * kGiB);
  expect_gibibytes(0, 2);
}

TEST_F(HostMemoryInfo, AsksTheSystemWhenThereAreNoFiles) {
  const MemInfo info = detail::host_memory_info(root_ / "missing");
  EXPECT_GT(info.free, 0U);
  EXPECT_LE(info.free, info.total);
}

using CoreQuota = HostMemoryInfo;

TEST_F(CoreQuota, IsTheLeastOfEveryVersion2Ancestor) {
  write("proc/self/cgroup", "0::/pod/job");
  write("sys/fs/cgroup/pod/job/cpu.max", "max 100000");
  EXPECT_EQ(detail::quota_cores(root_), std::nullopt);
  write("sys/fs/cgroup/pod/cpu.max", "350000 100000");
  EXPECT_EQ(detail::quota_cores(root_), 3U);
  write("sys/fs/cgroup/pod/job/cpu.max", "20000 100000");
  EXPECT_EQ(detail::quota_cores(root_), 1U);
}

TEST_F(CoreQuota, FollowsTheVersion1ControllerOfThatName) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job");
  for (const char* group : {"job", "other"}) {
    write(fs::path("sys/fs/cgroup/cpu") / group / "cpu.cfs_period_us", 50000);
  }
  write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", 50000);
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", -1);
  EXPECT_EQ(detail::quota_cores(root_), std::nullopt);
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", 200000);
  EXPECT_EQ(detail::quota_cores(root_), 4U);
}

}  // namespace
}  // namespace memlane::testing
