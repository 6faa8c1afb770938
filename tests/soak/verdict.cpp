#include "soak/verdict.hpp"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <stdexcept>

#include "soak/holdings.hpp"

namespace memlane::testing::soak {

void fail(const std::string& cause) {
  static std::mutex first_only;
  first_only.lock();
  std::printf("FAILED: %s\n", cause.c_str());
  std::fflush(stdout);
  std::fputs(take_driver_complaints().c_str(), stdout);
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

void require(bool holds, const char* claim) {
  if (!holds) throw std::runtime_error(std::string("it is not true that ") + claim);
}

}  // namespace memlane::testing::soak
