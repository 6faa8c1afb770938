// Modules and launches, and the kit's two kernels.
#include <atomic>

#include "device/cuda/kernel_module.hpp"
#include "fake_driver/call.hpp"
#include "fake_driver/capture.hpp"
#include "fake_driver/library_kernels.hpp"
#include "fake_driver/streams.hpp"
#include "kit/cuda/kernels.hpp"

namespace memlane::testing::fake {
namespace {

constexpr unsigned kMostBlocksInX = 0x7fff'ffff;
constexpr unsigned kMostBlocksInY = 0xffff;
constexpr unsigned kMostThreads = 1024;

template <typename T>
T parameter(const Launch& launch, std::size_t index) {
  return *static_cast<const T*>(launch.parameters[index]);
}

Work stall_kernel(const Launch& launch) {
  const std::atomic_ref flag(*parameter<std::uint32_t*>(launch, 0));
  const std::chrono::nanoseconds time_out(parameter<std::uint64_t>(launch, 1));
  return {.can_end = [=](std::chrono::nanoseconds held) {
    if (held >= time_out) flag.store(1);
    return flag.load() != 0;
  }};
}

Work check_kernel(const Launch& launch) {
  const std::atomic_ref flag(*parameter<std::uint32_t*>(launch, 0));
  const Span span{parameter<CUdeviceptr>(launch, 1), parameter<std::uint64_t>(launch, 2)};
  const auto value = static_cast<std::uint8_t>(parameter<std::uint32_t>(launch, 3));
  return {.spans = {span}, .run = [=] {
            for (const Piece& piece : translate(span, nullptr)) {
              if (!piece.storage->holds(piece.offset, value, piece.bytes)) flag.store(1);
            }
          }};
}

/// A kernel's handle is the address of the function that makes its work.
using Kernel = Work (*)(const Launch& launch);

constexpr std::array<std::pair<std::string_view, Kernel>, 5> kKernels = {{
    {kStallKernel, stall_kernel},
    {kCheckKernel, check_kernel},
    {detail::cuda::kCopySegmentsKernel, copy_segments_kernel},
    {detail::cuda::kFillKernel, fill_kernel},
    {detail::cuda::kCopyStridedKernel, copy_strided_kernel},
}};

void load_module(CUmodule* module, const void* image) {
  Gpu& gpu = current_gpu();
  require(image != nullptr);
  check_unsafe_call();
  wait_for_device(gpu);
  *module = reinterpret_cast<CUmodule>(&gpu);
}

void unload_module(CUmodule module) {
  require(module == reinterpret_cast<CUmodule>(&current_gpu()));
}

void get_kernel(CUfunction* function, CUmodule /*module*/, const char* name) {
  for (const auto& [known, kernel] : kKernels) {
    if (known != name) continue;
    *function = reinterpret_cast<CUfunction>(kernel);
    return;
  }
  throw Refusal{CUDA_ERROR_NOT_FOUND};
}

void launch_kernel(CUfunction function, unsigned columns, unsigned rows, unsigned /*grid_z*/,
                   unsigned threads, unsigned /*block_y*/, unsigned /*block_z*/,
                   unsigned /*shared_bytes*/, CUstream stream, void** parameters,
                   void** /*extra*/) {
  const auto queue = queue_of(stream);
  require(columns > 0 && columns <= kMostBlocksInX && rows > 0 && rows <= kMostBlocksInY);
  require(threads > 0 && threads <= kMostThreads);
  require(&queue->gpu == &current_gpu(), CUDA_ERROR_INVALID_HANDLE);
  submit(*queue, reinterpret_cast<Kernel>(function)({columns, parameters}));
}

/// The callback may call the driver.
void find_block_size(int* blocks, int* threads, CUfunction function, CUoccupancyB2DSize callback,
                     std::size_t /*shared_bytes*/, int most_threads) {
  Gpu& gpu = current_gpu();
  require(function != nullptr && callback != nullptr);
  require_healthy(gpu);
  ++gpu.lock_holds;
  core().mutex.unlock();
  callback(most_threads);
  core().mutex.lock();
  --gpu.lock_holds;
  *blocks = 1;
  *threads = most_threads;
}

}  // namespace

Functions kernel_functions() {
  return {MEMLANE_OFFER(cuModuleLoadData, 2000, load_module),
          MEMLANE_OFFER(cuModuleUnload, 2000, unload_module),
          MEMLANE_OFFER(cuModuleGetFunction, 2000, get_kernel),
          Entry<PFN_cuOccupancyMaxPotentialBlockSize_v6050, find_block_size>::offer(
              "cuOccupancyMaxPotentialBlockSize", 13000),
          MEMLANE_OFFER(cuLaunchKernel, 4000, launch_kernel)};
}

}  // namespace memlane::testing::fake
