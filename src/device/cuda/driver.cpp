#include "device/cuda/driver.hpp"

#include <dlfcn.h>

#include <atomic>

namespace memlane::detail::cuda {
namespace {

constexpr int kFirstWithGreenContexts = 12040;
constexpr int kFirstWithKnownLock = 13000;

std::atomic<Resolver> substitute{nullptr};

LoadedDriver unavailable(std::string obstacle) {
  LoadedDriver driver;
  driver.obstacle = std::move(obstacle);
  return driver;
}

/// Null if the driver lacks the function, which it reports as a success.
void* resolve(Resolver resolver, const char* name, int version) {
  void* function = nullptr;
  const CUresult result =
      resolver(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return result == CUDA_SUCCESS ? function : nullptr;
}

LoadedDriver load() {
  if (const Resolver resolver = substitute.load()) return start_driver(resolver);
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return unavailable(std::string("the NVIDIA driver could not be loaded (") + dlerror() + ")");
  }
  void* resolver = dlsym(library, "cuGetProcAddress_v2");
  // Under the shim that one is the program's, and the library's own calls must not pass through it.
  if (void* own = dlsym(library, "memlane_detail_shim_own_resolver")) {
    resolver = reinterpret_cast<void* (*)()>(own)();
  }
  if (resolver == nullptr) return unavailable("the NVIDIA driver is older than CUDA 12.0");
  return start_driver(reinterpret_cast<Resolver>(resolver));
}

}  // namespace

LoadedDriver start_driver(Resolver resolver) {
  LoadedDriver driver;
  driver.resolver = resolver;
  Driver& table = driver.functions;
  const char* missing = nullptr;
  const auto fill = [&]<typename Function>(Function& entry, const char* name, int version) {
    entry = reinterpret_cast<Function>(resolve(resolver, name, version));
    if (entry == nullptr) missing = name;
  };
#define MEMLANE_FILL(name, version) fill(table.name, #name, version);
  MEMLANE_DRIVER_FUNCTIONS(MEMLANE_FILL)
#undef MEMLANE_FILL
  if (missing != nullptr) {
    return unavailable(std::string("the NVIDIA driver lacks ") + missing +
                       "; memlane needs a driver for CUDA 12.0 or later");
  }
  fill(table.cuStreamGetGreenCtx, "cuStreamGetGreenCtx", kFirstWithGreenContexts);
  fill(table.cuOccupancyMaxPotentialBlockSize, "cuOccupancyMaxPotentialBlockSize",
       kFirstWithKnownLock);
  CUresult result = table.cuInit(0);
  if (result == CUDA_SUCCESS) result = table.cuDeviceGetCount(&driver.device_count);
  if (result != CUDA_SUCCESS) {
    return unavailable("the NVIDIA driver did not start: " + describe_result(table, result));
  }
  if (driver.device_count == 0) driver.obstacle = "the NVIDIA driver sees no GPU";
  return driver;
}

void substitute_driver(Resolver resolver) noexcept { substitute.store(resolver); }

const LoadedDriver& loaded_driver() {
  static const auto* const driver = new LoadedDriver(load());
  return *driver;
}

std::string describe_result(const Driver& driver, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      driver.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return "CUDA error " + std::to_string(result);
  }
  return std::string(name) + " (" + meaning + ")";
}

}  // namespace memlane::detail::cuda
