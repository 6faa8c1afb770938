// memlane_smem: checks <memlane/smem.hpp> and its examples on a GPU of sm_90 or later.
#include <cstdio>
#include <exception>
#include <string>

#include "alignment.cuh"
#include "banks.cuh"
#include "examples.cuh"
#include "occupancy.cuh"
#include "opt_in.cuh"
#include "swizzles.cuh"
#include "traps.cuh"
#include "vectors.cuh"

namespace {

constexpr int kSkipped = 77;
constexpr const char* kUsage =
    "usage: memlane_smem [--small | --banks]\n"
    "  --small  leave out the timings and the traps, as for compute-sanitizer\n"
    "  --banks  launch one access for each pattern, and print the bank model's passes\n";

bool has_suitable_gpu() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result != cudaSuccess || count == 0) {
    std::fprintf(stderr, "memlane_smem: there is no GPU (%s)\n", cudaGetErrorString(result));
    return false;
  }
  if (const int sm = checks::device_sm(); sm < 90) {
    std::fprintf(stderr, "memlane_smem: the GPU is sm_%d, and sm_90 or later is needed\n", sm);
    return false;
  }
  return true;
}

int run_checks(bool is_small) {
  cudaDeviceProp device{};
  checks::require(cudaGetDeviceProperties(&device, 0), "cudaGetDeviceProperties");
  std::printf("%s (sm_%d)\n", device.name, checks::device_sm());
  checks::alignment::check();
  checks::occupancy::check();
  checks::opt_in::check();
  checks::swizzles::check();
  checks::vectors::check();
  checks::check_examples();
  if (!is_small) {
    checks::time_examples();
    checks::traps::check();
  }
  std::printf("%d checks failed\n", checks::failures);
  return checks::failures == 0 ? 0 : 1;
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string mode = count > 1 ? arguments[1] : "";
  if (count == 3 && mode == "--trap") return checks::traps::provoke(arguments[2]);
  if (count > 2 || (count == 2 && mode != "--small" && mode != "--banks")) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (!has_suitable_gpu()) return kSkipped;
  if (mode != "--banks") return run_checks(mode == "--small");
  checks::banks::run();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "memlane_smem: %s\n", error.what());
  return 1;
}
