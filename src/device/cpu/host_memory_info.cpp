#include "device/cpu/host_memory_info.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

namespace memlane::detail {
namespace {

namespace fs = std::filesystem;

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* droppable_cache;
};
constexpr CgroupFiles kVersion1 = {"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                   "memory.usage_in_bytes", "total_inactive_file"};
constexpr CgroupFiles kVersion2 = {"sys/fs/cgroup", "memory.max", "memory.current",
                                   "inactive_file"};

/// Nothing for a missing file, or for "max".
std::optional<std::size_t> read_number(const fs::path& file) {
  std::size_t number = 0;
  if (std::ifstream(file) >> number) return number;
  return std::nullopt;
}

std::optional<std::size_t> read_field(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::string word;
    std::size_t number = 0;
    if (std::istringstream(line) >> word >> number && word == key) return number;
  }
  return std::nullopt;
}

void apply_limit(const fs::path& group, const CgroupFiles& files, MemInfo& info) {
  const auto limit = read_number(group / files.limit);
  if (!limit) return;
  std::size_t used = read_number(group / files.usage).value_or(0);
  used -= std::min(used, read_field(group / "memory.stat", files.droppable_cache).value_or(0));
  info.total = std::min(info.total, *limit);
  info.free = std::min(info.free, *limit - std::min(*limit, used));
}

/// Every ancestor's limit binds too. In a container the mount itself is the process's group.
void apply_limits(const fs::path& root, const fs::path& group, const CgroupFiles& files,
                  MemInfo& info) {
  fs::path folder = root / files.mount;
  apply_limit(folder, files, info);
  for (const fs::path& part : group.relative_path()) apply_limit(folder /= part, files, info);
}

std::size_t read_meminfo(const fs::path& root, std::string_view key, int fallback_pages) {
  if (const auto kibibytes = read_field(root / "proc/meminfo", key)) return *kibibytes * 1024;
  return static_cast<std::size_t>(sysconf(fallback_pages) * sysconf(_SC_PAGESIZE));
}

}  // namespace

MemInfo host_memory_info(const fs::path& root) {
  MemInfo info{.free = read_meminfo(root, "MemAvailable:", _SC_AVPHYS_PAGES),
               .total = read_meminfo(root, "MemTotal:", _SC_PHYS_PAGES)};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty()) apply_limits(root, group, kVersion2, info);
    if (controllers.find("memory") != std::string::npos) apply_limits(root, group, kVersion1, info);
  }
  return info;
}

}  // namespace memlane::detail
