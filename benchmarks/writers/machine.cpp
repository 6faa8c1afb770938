#include "writers/machine.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>
#include <ostream>
#include <string_view>

namespace memlane::bench {
namespace {

std::string usable_cores() {
  cpu_set_t cores{};
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return "unknown";
  return std::to_string(CPU_COUNT(&cores));
}

std::string operating_system() {
  utsname system{};
  if (uname(&system) != 0) return "unknown";
  return std::string(system.sysname) + " " + system.release + " " + system.machine;
}

/// The first word like "580.95.05" in the kernel module's own description.
std::string gpu_driver() {
  std::ifstream in("/proc/driver/nvidia/version");
  for (std::string word; in >> word;) {
    const bool numeric = word.find_first_not_of("0123456789.") == std::string::npos;
    if (numeric && word.find('.') != std::string::npos) return word;
  }
  return "unknown";
}

}  // namespace

MachineFacts describe_machine(const Device& device) {
  MachineFacts facts = {{"device", to_string(device)},
                        {"model", device.model()},
                        {"memory", std::to_string(device.mem_info().total >> 20) + " MiB"}};
  if (device.type() == DeviceType::cuda) {
    facts.emplace_back("driver", gpu_driver());
    facts.emplace_back("cpu", Device::cpu().model());
  }
  facts.emplace_back("cores", usable_cores());
  facts.emplace_back("system", operating_system());
  facts.emplace_back("build", MEMLANE_BUILD_TEXT);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with("MEMLANE_")) continue;
    const std::size_t equals = variable.find('=');
    facts.emplace_back(variable.substr(0, equals), variable.substr(equals + 1));
  }
  return facts;
}

void write_machine(const MachineFacts& facts, std::ostream& out) {
  for (const auto& [name, value] : facts) out << "  " << name << ": " << value << '\n';
}

}  // namespace memlane::bench
