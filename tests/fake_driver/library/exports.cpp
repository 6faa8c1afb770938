// The fake as a library named libcuda.so.1, for ordinary programs to link or load.
#include <cstdint>
#include <cstdio>
#include <string>

#include "device/cuda/driver.hpp"
#include "fake_driver/library/program_functions.hpp"

namespace memlane {

// The test kit fails no call here, and the library finds this driver as it does any other.
testing::Spared::Spared() noexcept = default;
testing::Spared::~Spared() {}  // NOLINT(modernize-use-equals-default): the kit's is not trivial
testing::Exposed::Exposed() noexcept = default;
testing::Exposed::~Exposed() {}  // NOLINT(modernize-use-equals-default)
bool testing::is_armed() noexcept { return false; }
bool testing::must_fail(Failing /*what*/, const char* /*function*/) noexcept { return false; }
void detail::cuda::substitute_driver(Resolver /*resolver*/) noexcept {}

}  // namespace memlane

namespace fake = memlane::testing::fake;

namespace {

using Word = std::uintptr_t;
using Untyped = CUresult (*)(Word, Word, Word, Word, Word, Word);

void* function_named(const char* name, int version) {
  static const auto* const extras = [] {
    fake::install();
    return new fake::Functions(fake::program_functions());
  }();
  for (const fake::Function& offered : *extras) {
    if (offered.name == name && offered.version == version) return offered.address;
  }
  void* function = nullptr;
  fake::get_proc_address(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return function;
}

}  // namespace

// Each symbol, with its name and version for `cuGetProcAddress`.
#define MEMLANE_EXPORTS(X)                                           \
  X(cuInit, cuInit, 2000)                                            \
  X(cuDeviceGet, cuDeviceGet, 2000)                                  \
  X(cuDeviceGetCount, cuDeviceGetCount, 2000)                        \
  X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000)        \
  X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000)  \
  X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000)      \
  X(cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxGetState, 7000)    \
  X(cuCtxCreate_v2, cuCtxCreate, 3020)                               \
  X(cuCtxSetCurrent, cuCtxSetCurrent, 4000)                          \
  X(cuCtxSynchronize, cuCtxSynchronize, 2000)                        \
  X(cuCtxEnablePeerAccess, cuCtxEnablePeerAccess, 4000)              \
  X(cuGreenCtxCreate, cuGreenCtxCreate, 12040)                       \
  X(cuStreamCreate, cuStreamCreate, 2000)                            \
  X(cuStreamDestroy_v2, cuStreamDestroy, 4000)                       \
  X(cuStreamSynchronize, cuStreamSynchronize, 2000)                  \
  X(cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010)            \
  X(cuStreamEndCapture, cuStreamEndCapture, 10000)                   \
  X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040) \
  X(cuGraphLaunch, cuGraphLaunch, 10000)                             \
  X(cuGraphDestroy, cuGraphDestroy, 10000)                           \
  X(cuLaunchHostFunc, cuLaunchHostFunc, 10000)                       \
  X(cuMemGetInfo_v2, cuMemGetInfo, 3020)                             \
  X(cuMemAlloc_v2, cuMemAlloc, 3020)                                 \
  X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020)                       \
  X(cuMemAllocHost_v2, cuMemAllocHost, 3020)                         \
  X(cuMemHostAlloc, cuMemHostAlloc, 2020)                            \
  X(cuMemAllocAsync, cuMemAllocAsync, 11020)                         \
  X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020)         \
  X(cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, 11020)     \
  X(cuMemcpyPeerAsync, cuMemcpyPeerAsync, 4000)                      \
  X(cuMemFree_v2, cuMemFree, 3020)                                   \
  X(cuMemFreeAsync, cuMemFreeAsync, 11020)                           \
  X(cuMemFreeHost, cuMemFreeHost, 2000)                              \
  X(cuMemGetAddressRange_v2, cuMemGetAddressRange, 3020)             \
  X(cuPointerGetAttribute, cuPointerGetAttribute, 4000)              \
  X(cuPointerGetAttributes, cuPointerGetAttributes, 7000)            \
  X(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010)                      \
  X(cuMemsetD8_v2, cuMemsetD8, 3020)                                 \
  X(cuMemsetD8Async, cuMemsetD8Async, 3020)                          \
  X(cuMemcpyAsync, cuMemcpyAsync, 4000)                              \
  X(cuMemcpyHtoD_v2, cuMemcpyHtoD, 3020)                             \
  X(cuMemcpyDtoH_v2, cuMemcpyDtoH, 3020)                             \
  X(cuMemcpyDtoH_v2_ptds, cuMemcpyDtoH_ptds, 7000)                   \
  X(cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync, 3020)                   \
  X(cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync, 3020)                   \
  X(cuMemcpy2D_v2, cuMemcpy2D, 3020)                                 \
  X(cuMemCreate, cuMemCreate, 10020)                                 \
  X(cuMemRelease, cuMemRelease, 10020)                               \
  X(cuMemAddressReserve, cuMemAddressReserve, 10020)                 \
  X(cuMemAddressFree, cuMemAddressFree, 10020)                       \
  X(cuMemMap, cuMemMap, 10020)                                       \
  X(cuMemUnmap, cuMemUnmap, 10020)                                   \
  X(cuMemSetAccess, cuMemSetAccess, 10020)                           \
  X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000)

// The label gives each the symbol that cuda.h has declared with its real arguments.
#define MEMLANE_EXPORT(symbol, name, version)                                                 \
  [[gnu::visibility("default")]] CUresult exported_##symbol(Word a, Word b, Word c, Word d,   \
                                                            Word e, Word f) __asm__(#symbol); \
  CUresult exported_##symbol(Word a, Word b, Word c, Word d, Word e, Word f) {                \
    static const auto kFunction = reinterpret_cast<Untyped>(function_named(#name, version));  \
    return kFunction(a, b, c, d, e, f);                                                       \
  }
MEMLANE_EXPORTS(MEMLANE_EXPORT)

#if CUDA_VERSION >= 13000
#pragma GCC visibility push(default)
extern "C" {

CUresult exported_batch(const Word* to, const Word* from, const Word* sizes, Word count,
                        Word attributes, Word starts, Word attribute_count,
                        Word stream) __asm__("cuMemcpyBatchAsync_v2");
CUresult exported_batch(const Word* to, const Word* from, const Word* sizes, Word count,
                        Word attributes, Word starts, Word attribute_count, Word stream) {
  const bool is_valid = attributes != 0 && starts != 0 && attribute_count <= count && stream != 0;
  CUresult result = is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  for (Word index = 0; index != count && result == CUDA_SUCCESS; ++index) {
    result = exported_cuMemcpyAsync(to[index], from[index], sizes[index], stream, 0, 0);
  }
  return result;
}

/// Each box is one row between pointers.
CUresult exported_3d_batch(Word count, const CUDA_MEMCPY3D_BATCH_OP* boxes, Word flags,
                           Word stream) __asm__("cuMemcpy3DBatchAsync_v2");
CUresult exported_3d_batch(Word count, const CUDA_MEMCPY3D_BATCH_OP* boxes, Word flags,
                           Word stream) {
  CUresult result = flags == 0 && stream != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  for (Word index = 0; index != count && result == CUDA_SUCCESS; ++index) {
    const CUDA_MEMCPY3D_BATCH_OP& box = boxes[index];
    result = exported_cuMemcpyAsync(box.dst.op.ptr.ptr, box.src.op.ptr.ptr, box.extent.width,
                                    stream, 0, 0);
  }
  return result;
}
}
#pragma GCC visibility pop
#endif

extern "C" {

[[gnu::visibility("default")]] CUresult cuGetProcAddress_v2(
    const char* symbol, void** pfn, int cudaVersion, cuuint64_t flags,
    CUdriverProcAddressQueryResult* /*symbolStatus*/) {
  const bool is_per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const std::string wanted = std::string(symbol) + (is_per_thread ? "_ptds" : "");
  *pfn = function_named(wanted.c_str(), cudaVersion);
#define MEMLANE_MATCH(exported, name, version)     \
  if (wanted == #name && cudaVersion >= (version)) \
    *pfn = reinterpret_cast<void*>(exported_##exported);
  MEMLANE_EXPORTS(MEMLANE_MATCH)
  return CUDA_SUCCESS;
}

// What a program can ask of the fake, and do to it.

[[gnu::visibility("default")]] std::size_t fake_calls(const char* function) {
  return fake::calls(function);
}

[[gnu::visibility("default")]] std::size_t fake_device_bytes() {
  return fake::census().device_bytes;
}

[[gnu::visibility("default")]] void fake_fault(int device) { fake::fault(device); }

/// Prints those that were not expected.
[[gnu::visibility("default")]] std::size_t fake_take_violations(bool are_expected) {
  const std::vector<std::string> violations = fake::take_violations();
  for (const std::string& each : violations) {
    if (!are_expected) std::fprintf(stderr, "fake driver: %s\n", each.c_str());
  }
  return violations.size();
}
}
