// Prints the outcome of each check, and counts the failures.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <stdexcept>
#include <string>

namespace checks {

inline int failures = 0;

inline void expect(bool holds, const std::string& claim) {
  std::printf("%-6s %s\n", holds ? "ok" : "FAILED", claim.c_str());
  failures += holds ? 0 : 1;
}

/// An error of CUDA's ends the run, since it may spoil every later call.
inline void require(cudaError_t result, const char* step) {
  if (result != cudaSuccess) {
    throw std::runtime_error(std::string(step) + " failed: " + cudaGetErrorString(result));
  }
}

}  // namespace checks
