// How the soak fails.
#pragma once

#include <string>

namespace memlane::testing::soak {

/// Prints the cause and whatever the fake driver saw, and ends the process with status 1. After a
/// fault nothing can be trusted to unwind.
[[noreturn]] void fail(const std::string& cause);

/// Throws `std::runtime_error` unless it holds.
void require(bool holds, const char* claim);

}  // namespace memlane::testing::soak
