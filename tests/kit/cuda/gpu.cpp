#include "kit/gpu.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <sstream>

#include "fake_driver/control.hpp"
#include "kit/cuda/kernels.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/faults.hpp"

namespace memlane::testing::gpu {
namespace {

using detail::cuda::CallScope;
using detail::cuda::Context;

/// Flags are handed out in a ring, because freeing pinned memory would wait for stalled streams.
/// No test uses nearly this many.
constexpr std::size_t kFlagCount = std::size_t{1} << 20;
constexpr unsigned kCheckThreads = 256;
constexpr std::size_t kMostCheckBlocks = 512;

class Kernels {
 public:
  explicit Kernels(const Device& device) : context_(context_of(device)) {
    const RawDriver& driver = raw_driver();
    const CallScope scope(context_);
    CUmodule module = nullptr;
    context_.check(driver.cuModuleLoadData(&module, kKernelsPtx), "cuModuleLoadData");
    context_.check(driver.cuModuleGetFunction(&stall_, module, kStallKernel), kStallKernel);
    context_.check(driver.cuModuleGetFunction(&check_, module, kCheckKernel), kCheckKernel);
    void* flags = nullptr;
    context_.check(driver.cuMemHostAlloc(&flags, kFlagCount * sizeof(std::uint32_t),
                                         CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
                   "cuMemHostAlloc");
    flags_ = static_cast<std::uint32_t*>(flags);
    // A kernel's first launch may finish loading it, which would wait for stalled streams.
    const Stream stream(device);
    stall(stream.native(), new_flag(), std::chrono::nanoseconds(0));
    check(stream.native(), new_flag(), new_flag(), 0, 1);
    stream.synchronize();
  }

  std::uint32_t* new_flag() {
    std::uint32_t* flag = flags_ + next_flag_++ % kFlagCount;
    std::atomic_ref(*flag).store(0);
    return flag;
  }

  void stall(CUstream stream, std::uint32_t* flag, std::chrono::nanoseconds time_out) const {
    auto nanoseconds = static_cast<std::uint64_t>(time_out.count());
    std::array<void*, 2> parameters = {&flag, &nanoseconds};
    launch(stall_, 1, 1, stream, parameters.data());
  }

  void check(CUstream stream, std::uint32_t* flag, const void* pointer, std::uint32_t value,
             std::uint64_t bytes) const {
    const std::size_t blocks = std::min<std::size_t>(bytes / kCheckThreads + 1, kMostCheckBlocks);
    std::array<void*, 4> parameters = {&flag, &pointer, &bytes, &value};
    launch(check_, static_cast<unsigned>(blocks), kCheckThreads, stream, parameters.data());
  }

 private:
  void launch(CUfunction kernel, unsigned blocks, unsigned threads, CUstream stream,
              void** parameters) const {
    const detail::cuda::CurrentScope current(context_);
    context_.check(raw_driver().cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream,
                                               parameters, nullptr),
                   "cuLaunchKernel");
  }

  const Context& context_;
  CUfunction stall_ = nullptr;
  CUfunction check_ = nullptr;
  std::uint32_t* flags_ = nullptr;
  std::atomic<std::size_t> next_flag_{0};
};

Kernels& kernels_of(const Device& device) {
  static std::mutex mutex;
  static auto* const loaded = new std::map<int, Kernels>;
  const std::lock_guard guard(mutex);
  return loaded->try_emplace(device.index(), device).first->second;
}

}  // namespace

bool install_fake_driver() {
  fake::install();
  return true;
}

std::vector<std::string> settle_fake_driver() {
  fake::finish_work();
  std::vector<std::string> violations = fake::take_violations();
  fake::reset();
  return violations;
}

std::string fake_census() {
  const Spared spared;
  std::ostringstream words;
  words << fake::census();
  return words.str();
}

std::size_t fake_bytes() {
  const fake::Census census = fake::census();
  return census.device_bytes + census.host_bytes;
}

void restore_thread() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  raw_driver().cuThreadExchangeStreamCaptureMode(&mode);
  raw_driver().cuCtxSetCurrent(nullptr);
}

void prepare(const Device& device) { kernels_of(device); }

std::uint32_t* new_flag(const Device& device) { return kernels_of(device).new_flag(); }

void queue_stall(const Stream& stream, std::uint32_t* flag, std::chrono::nanoseconds time_out) {
  kernels_of(stream.device()).stall(stream.native(), flag, time_out);
}

void queue_check(const Stream& stream, std::uint32_t* flag, const void* pointer, std::uint8_t value,
                 std::size_t bytes) {
  kernels_of(stream.device()).check(stream.native(), flag, pointer, value, bytes);
}

std::shared_ptr<CUstream_st> create_stream(const Device& device, bool blocking) {
  const Context& context = context_of(device);
  const CallScope scope(context);
  CUstream stream = nullptr;
  context.check(
      raw_driver().cuStreamCreate(&stream, blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING),
      "cuStreamCreate");
  return {stream, [&context](CUstream dying) {
            const Spared spared;
            context.release([&] { return raw_driver().cuStreamDestroy(dying); });
          }};
}

}  // namespace memlane::testing::gpu
