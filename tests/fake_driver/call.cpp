#include "fake_driver/call.hpp"

#include <algorithm>

namespace memlane::testing::fake {
namespace {

constexpr int kDriverVersion = 13000;

const Functions& all_functions() {
  static const auto* const functions = [] {
    auto* all = new Functions;
    for (const Functions& part :
         {device_functions(), stream_functions(), graph_functions(), chunk_functions(),
          page_functions(), pointer_functions(), work_functions(), kernel_functions()}) {
      all->insert(all->end(), part.begin(), part.end());
    }
    return all;
  }();
  return *functions;
}

void fail_if_ordered(std::string_view name) {
  FailureOrder& order = core().failure;
  if (order.calls_to_fail == 0 || !(order.function.empty() || order.function == name)) return;
  if (order.calls_to_spare > 0) {
    --order.calls_to_spare;
    return;
  }
  --order.calls_to_fail;
  order.fired = true;
  throw Refusal{order.result};
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_cleanup(std::string_view name) {
  return is_among(name, {"cuCtxGetCurrent", "cuCtxSetCurrent", "cuThreadExchangeStreamCaptureMode",
                         "cuStreamDestroy", "cuEventDestroy", "cuUserObjectRelease", "cuMemFree",
                         "cuMemFreeHost", "cuMemHostUnregister", "cuMemAddressFree", "cuMemRelease",
                         "cuMemUnmap", "cuModuleUnload"});
}

bool takes_memory(std::string_view name) {
  return is_among(name, {"cuMemAlloc", "cuMemAllocManaged", "cuMemHostAlloc", "cuMemHostRegister",
                         "cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess",
                         "cuEventCreate", "cuStreamCreate"});
}

void fail_if_in_trial(std::string_view name) {
  CUresult result = CUDA_SUCCESS;
  {
    const Exposed exposed;
    if (is_cleanup(name)) {
      if (must_fail(Failing::cleanup, name.data())) result = CUDA_ERROR_UNKNOWN;
    } else if (must_fail(Failing::driver_call, name.data())) {
      result = CUDA_ERROR_UNKNOWN;
    } else if (takes_memory(name) && must_fail(Failing::driver_memory, name.data())) {
      result = CUDA_ERROR_OUT_OF_MEMORY;
    }
  }
  require(result == CUDA_SUCCESS, result);
}

void admit(std::string_view name) {
  this_thread().function = name;
  ++core().calls[name];
  if (name.starts_with("cuGetError")) return;  // These only read a table.
  if (core().forked) refuse_misuse("called in a forked child", CUDA_ERROR_NOT_INITIALIZED);
  if (this_thread().in_callback) refuse_misuse("called from a callback", CUDA_ERROR_NOT_PERMITTED);
  require(!core().settings.deinitialized, CUDA_ERROR_DEINITIALIZED);
  fail_if_ordered(name);
  if (is_armed()) fail_if_in_trial(name);
}

}  // namespace

CUresult serve(std::string_view name, const std::function<CUresult()>& body) {
  const std::lock_guard guard(core().mutex);
  CUresult result = CUDA_SUCCESS;
  try {
    admit(name);
    result = body();
  } catch (const Refusal& refusal) {
    result = refusal.result;
  }
  run_due_callbacks();
  return result;
}

CUresult get_proc_address(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  if (version > kDriverVersion || flags != CU_GET_PROC_ADDRESS_LEGACY_STREAM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Spared spared;
  *function = nullptr;
  for (const Function& offered : all_functions()) {
    if (offered.name == name && offered.version == version) *function = offered.address;
  }
  if (status != nullptr) {
    *status =
        *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

}  // namespace memlane::testing::fake
