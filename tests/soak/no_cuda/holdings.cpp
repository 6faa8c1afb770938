#include "soak/holdings.hpp"

namespace memlane::testing::soak {

std::function<std::string()> watch_for_leaks(const Device& /*device*/) {
  return [] { return std::string(); };
}

std::string take_driver_complaints() { return {}; }

}  // namespace memlane::testing::soak
