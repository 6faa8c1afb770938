// A created context, such as PyCUDA's, shares nothing with the primary one but memory.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include <memlane/memlane.hpp>

#include "fake_driver/control.hpp"
#include "integrations/fixture.hpp"
#include "kit/cuda/raw_driver.hpp"

namespace memlane::testing {

using detail::framework::allocate_pinned;
using detail::framework::deallocate_pinned;
using detail::framework::PinnedBlock;

/// Whether what the host writes to a pinned block is still there after `work`.
inline bool survives(void* pinned, std::size_t bytes, const std::function<void()>& work) {
  auto* start = static_cast<std::uint8_t*>(pinned);
  std::fill_n(start, bytes, 2);
  work();
  return std::all_of(start, start + bytes, [](std::uint8_t byte) { return byte == 2; });
}

/// The parameter says whether the stream is the null one.
class CreatedContext : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU";
    create();
  }
  void TearDown() override {
    if (context_ != nullptr) destroy();
  }

  void create() {
    ASSERT_EQ(raw_driver().cuCtxCreate(&context_, 0, 0), CUDA_SUCCESS);
    if (!GetParam()) raw_driver().cuStreamCreate(&handle_, CU_STREAM_NON_BLOCKING);
  }
  void destroy() {
    if (!GetParam()) raw_driver().cuStreamDestroy(handle_);
    handle_ = nullptr;
    EXPECT_EQ(raw_driver().cuCtxDestroy(std::exchange(context_, nullptr)), CUDA_SUCCESS);
  }

  void use_the_per_thread_stream() { handle_ = CU_STREAM_PER_THREAD; }

  static Device gpu() { return Device::cuda(0); }
  /// It is current while the result lives.
  static detail::cuda::CurrentScope enter_primary() {
    return detail::cuda::CurrentScope(context_of(gpu()));
  }
  [[nodiscard]] StreamRef stream() const { return {0, handle_, true}; }
  /// On the fake, the fill stays queued until the host waits for it.
  static void fill_late(const void* block, std::size_t bytes, CUstream stream) {
    const auto dawdle = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(300)); };
    if (on_fake_driver()) {
      fake::set_lag(std::chrono::hours(1));
    } else {
      raw_driver().cuLaunchHostFunc(stream, dawdle, nullptr);
    }
    raw_driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(block), 1, bytes, stream);
  }
  void fill_late(const void* block, std::size_t bytes) const { fill_late(block, bytes, handle_); }
  void free_while_busy(FrameworkAllocator& allocator) const {
    const BlockInfo block = allocator.allocate(6 * kMiB, handle_);
    fill_late(pointer_of(block), block.size);
    allocator.deallocate(pointer_of(block));
  }
  [[nodiscard]] bool is_idle() const { return raw_driver().cuStreamQuery(handle_) == CUDA_SUCCESS; }
  static void pass_barrier_outside(const FrameworkAllocator& allocator) {
    const auto primary = enter_primary();
    pass_barrier(allocator.pool());
  }
  static void finish_work() {
    raw_driver().cuCtxSynchronize();
    const auto primary = enter_primary();
    raw_driver().cuCtxSynchronize();
  }

 private:
  CUcontext context_ = nullptr;
  CUstream handle_ = nullptr;
};

}  // namespace memlane::testing
