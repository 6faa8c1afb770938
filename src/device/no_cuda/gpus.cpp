#include "device/gpus.hpp"

#include <memlane/detail/peers.hpp>
#include <memlane/error.hpp>

namespace memlane::detail {

GpuCensus count_gpus() { return {0, "this build of memlane was made without the CUDA toolkit"}; }

Backend& gpu_backend(int /*index*/) { throw DeviceUnavailable(count_gpus().obstacle); }

Backend* gpu_of_stream(NativeStream /*stream*/) { return nullptr; }

bool are_all_gpus_peers() { return true; }

const Backend* lost_gpu() { return nullptr; }

bool means_shutdown(int /*code*/) noexcept { return false; }

PointerInfo identify_pointer(const void* /*pointer*/) { return {}; }

}  // namespace memlane::detail
