// The manual's block for RMM. It is compiled, and not run.
#include <rmm/device_buffer.hpp>
#include <rmm/mr/per_device_resource.hpp>

#include <memlane/adaptors/rmm.hpp>

using namespace memlane;

void use_rmm(const Stream& s, std::size_t bytes) {
#include "adaptors/rmm.cuda.inc"
}
