#include "base/control_groups.hpp"

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace memlane::detail {

namespace {

namespace fs = std::filesystem;

bool lists(const std::string& controllers, std::string_view wanted) {
  std::istringstream names(controllers);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == wanted) return true;
  }
  return false;
}

}  // namespace

std::vector<ControlGroup> control_groups(const fs::path& root, std::string_view controller) {
  std::vector<ControlGroup> groups;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    const int version = controllers.empty() ? 2 : 1;
    if (version == 1 && !lists(controllers, controller)) continue;
    // In a container the mount itself is the process's group.
    fs::path folder = root / "sys/fs/cgroup";
    if (version == 1) folder /= controller;
    groups.push_back({folder, version});
    for (const fs::path& part : fs::path(group).relative_path()) {
      groups.push_back({folder /= part, version});
    }
  }
  return groups;
}

std::optional<std::size_t> read_number(const fs::path& file) {
  std::int64_t number = 0;
  if (std::ifstream(file) >> number && number >= 0) return static_cast<std::size_t>(number);
  return std::nullopt;
}

}  // namespace memlane::detail
