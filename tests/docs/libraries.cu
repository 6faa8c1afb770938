// The manual's `cuda` blocks for Thrust, CUB and CCCL. They are compiled, and not run.
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <cub/device/device_reduce.cuh>

#include <memlane/adaptors/cccl.hpp>
#include <memlane/adaptors/cub.hpp>
#include <memlane/adaptors/thrust.hpp>

using namespace memlane;

void use_thrust(const Pool& pool, const Stream& s, int n) {
#include "adaptors/thrust.cuda.inc"
}

void use_cub(const Pool& pool, const Stream& s, const int* in, int* out, int n) {
#include "adaptors/cub.cuda.inc"
}

void use_cccl(const Device& d) {
#include "adaptors/cccl.cuda.inc"
}
