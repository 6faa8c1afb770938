// The CUDA driver's functions, found at run time.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>

namespace memlane::detail::cuda {

// Each function with the version of its signature: a later version may have other arguments.
#define MEMLANE_DRIVER_FUNCTIONS(X)           \
  X(cuInit, 2000)                             \
  X(cuGetErrorName, 6000)                     \
  X(cuGetErrorString, 6000)                   \
  X(cuDeviceGetCount, 2000)                   \
  X(cuDeviceGet, 2000)                        \
  X(cuDeviceGetName, 2000)                    \
  X(cuDeviceGetUuid, 11040)                   \
  X(cuDeviceGetAttribute, 2000)               \
  X(cuDeviceCanAccessPeer, 4000)              \
  X(cuDevicePrimaryCtxRetain, 7000)           \
  X(cuCtxGetCurrent, 4000)                    \
  X(cuCtxSetCurrent, 4000)                    \
  X(cuCtxGetDevice, 2000)                     \
  X(cuCtxGetId, 12000)                        \
  X(cuCtxSynchronize, 2000)                   \
  X(cuThreadExchangeStreamCaptureMode, 10010) \
  X(cuStreamCreate, 2000)                     \
  X(cuStreamDestroy, 4000)                    \
  X(cuStreamGetCtx, 9020)                     \
  X(cuStreamGetId, 12000)                     \
  X(cuStreamSynchronize, 2000)                \
  X(cuStreamWaitEvent, 3020)                  \
  X(cuStreamIsCapturing, 10000)               \
  X(cuStreamGetCaptureInfo, 11030)            \
  X(cuStreamUpdateCaptureDependencies, 11030) \
  X(cuLaunchHostFunc, 10000)                  \
  X(cuEventCreate, 2000)                      \
  X(cuEventDestroy, 4000)                     \
  X(cuEventRecord, 2000)                      \
  X(cuEventQuery, 2000)                       \
  X(cuEventSynchronize, 2000)                 \
  X(cuUserObjectCreate, 11030)                \
  X(cuUserObjectRelease, 11030)               \
  X(cuGraphRetainUserObject, 11030)           \
  X(cuMemGetInfo, 3020)                       \
  X(cuMemAlloc, 3020)                         \
  X(cuMemAllocManaged, 6000)                  \
  X(cuMemFree, 3020)                          \
  X(cuMemHostAlloc, 2020)                     \
  X(cuMemFreeHost, 2000)                      \
  X(cuMemHostRegister, 6050)                  \
  X(cuMemHostUnregister, 4000)                \
  X(cuPointerGetAttributes, 7000)             \
  X(cuMemGetAllocationGranularity, 10020)     \
  X(cuMemAddressReserve, 10020)               \
  X(cuMemAddressFree, 10020)                  \
  X(cuMemCreate, 10020)                       \
  X(cuMemRelease, 10020)                      \
  X(cuMemMap, 10020)                          \
  X(cuMemUnmap, 10020)                        \
  X(cuMemSetAccess, 10020)                    \
  X(cuMemRetainAllocationHandle, 11000)       \
  X(cuMemExportToShareableHandle, 10020)      \
  X(cuMemImportFromShareableHandle, 10020)    \
  X(cuMemcpyAsync, 4000)                      \
  X(cuMemcpyPeerAsync, 4000)                  \
  X(cuMemsetD8Async, 3020)                    \
  X(cuModuleLoadData, 2000)                   \
  X(cuModuleUnload, 2000)                     \
  X(cuModuleGetFunction, 2000)                \
  X(cuLaunchKernel, 4000)

/// The function table. A null stream means the legacy default stream in all of it.
struct Driver {
#define MEMLANE_DECLARE(name, version) PFN_##name##_v##version name = nullptr;
  MEMLANE_DRIVER_FUNCTIONS(MEMLANE_DECLARE)
#undef MEMLANE_DECLARE
  /// Null before CUDA 12.4, which has no green contexts.
  CUresult (*cuStreamGetGreenCtx)(CUstream stream, void** green) = nullptr;
  /// Null before CUDA 13; see `context_lock.hpp`.
  PFN_cuOccupancyMaxPotentialBlockSize_v6050 cuOccupancyMaxPotentialBlockSize = nullptr;
};

/// `cuGetProcAddress`, through which the table is filled.
using Resolver = PFN_cuGetProcAddress_v12000;

struct LoadedDriver {
  Driver functions;
  Resolver resolver = nullptr;
  int device_count = 0;
  /// Why the device count is zero.
  std::string obstacle;
};

/// Fills a table through `resolver` and starts that driver.
[[nodiscard]] LoadedDriver start_driver(Resolver resolver);

/// Stands in for the system's driver, for tests. Call it before the first use of a GPU.
void substitute_driver(Resolver resolver) noexcept;

/// The process's driver, loaded by the first call and never unloaded.
[[nodiscard]] const LoadedDriver& loaded_driver();

/// "CUDA_ERROR_OUT_OF_MEMORY (out of memory)".
[[nodiscard]] std::string describe_result(const Driver& driver, CUresult result);

}  // namespace memlane::detail::cuda
