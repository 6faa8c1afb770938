#include "device/cpu/host_memory_info.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include "base/control_groups.hpp"

namespace memlane::detail {
namespace {

namespace fs = std::filesystem;

struct CgroupFiles {
  const char* limit;
  const char* usage;
  /// The system drops the cache of files, used lately or not, before it refuses a group memory.
  std::array<const char*, 2> file_cache;
};
constexpr CgroupFiles kVersion1 = {
    "memory.limit_in_bytes", "memory.usage_in_bytes", {"total_inactive_file", "total_active_file"}};
constexpr CgroupFiles kVersion2 = {
    "memory.max", "memory.current", {"inactive_file", "active_file"}};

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
  for (const char* field : files.file_cache) {
    used -= std::min(used, read_field(group / "memory.stat", field).value_or(0));
  }
  info.total = std::min(info.total, *limit);
  info.free = std::min(info.free, *limit - std::min(*limit, used));
}

std::size_t read_meminfo(const fs::path& root, std::string_view key, int fallback_pages) {
  if (const auto kibibytes = read_field(root / "proc/meminfo", key)) return *kibibytes * 1024;
  return static_cast<std::size_t>(sysconf(fallback_pages) * sysconf(_SC_PAGESIZE));
}

}  // namespace

MemInfo host_memory_info(const fs::path& root) {
  MemInfo info{.free = read_meminfo(root, "MemAvailable:", _SC_AVPHYS_PAGES),
               .total = read_meminfo(root, "MemTotal:", _SC_PHYS_PAGES)};
  for (const ControlGroup& group : control_groups(root, "memory")) {
    apply_limit(group.folder, group.version == 1 ? kVersion1 : kVersion2, info);
  }
  return info;
}

}  // namespace memlane::detail
