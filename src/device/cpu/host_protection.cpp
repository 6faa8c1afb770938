#include "device/cpu/host_protection.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

namespace memlane::detail {

Protection host_protection(Address address, std::size_t bytes) {
  std::ifstream map("/proc/self/maps");
  if (!map) return Protection::read_write;
  Protection least = Protection::read_write;
  // The lines are in order of address, and each starts like "7f00-7f80 rw-p".
  for (std::string line; bytes > 0 && std::getline(map, line);) {
    char* rest = nullptr;
    const Address begin = std::strtoull(line.c_str(), &rest, 16);
    const Address end = std::strtoull(rest + 1, &rest, 16);
    if (end <= address) continue;
    const std::string_view rights = rest;
    if (begin > address || !rights.starts_with(" r")) break;
    if (!rights.starts_with(" rw")) least = Protection::read;
    bytes -= std::min<std::size_t>(bytes, end - address);
    address = end;
  }
  if (map.bad()) return Protection::read_write;
  return bytes == 0 ? least : Protection::none;
}

}  // namespace memlane::detail
