#include "fake_driver/core.hpp"

#include <utility>

#include "kit/faults.hpp"

namespace memlane::testing::fake {

Core& core() {
  static auto* const instance = new Core;
  return *instance;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void record_violation(std::string what) {
  constexpr std::size_t kMostWorthReading = 20;
  if (core().violations.size() < kMostWorthReading) core().violations.push_back(std::move(what));
}

void refuse_misuse(const std::string& what, CUresult result) {
  record_violation(std::string(this_thread().function) + ": " + what);
  throw Refusal{result};
}

void run_callback(const std::function<void()>& callback) {
  core().mutex.unlock();
  this_thread().in_callback = true;
  {
    const Exposed exposed;
    callback();
  }
  this_thread().in_callback = false;
  core().mutex.lock();
}

void run_due_callbacks() {
  if (this_thread().in_callback || core().forked) return;
  for (const auto& callback : std::exchange(core().due_callbacks, {})) run_callback(callback);
}

Gpu& gpu_at(int index) {
  require(index >= 0 && index < kDeviceCount, CUDA_ERROR_INVALID_DEVICE);
  return core().gpus.at(static_cast<std::size_t>(index));
}

Gpu& gpu_of(CUcontext context) {
  for (Gpu& gpu : core().gpus) {
    for (const auto kind : {ContextKind::primary, ContextKind::green, ContextKind::created}) {
      const bool exists = kind != ContextKind::created || gpu.created != 0;
      if (exists && context_of(gpu, kind) == context) return gpu;
    }
  }
  refuse_misuse("no such context", CUDA_ERROR_INVALID_CONTEXT);
}

CUcontext context_of(Gpu& gpu, ContextKind kind) {
  if (kind == ContextKind::primary) return reinterpret_cast<CUcontext>(&gpu);
  if (kind == ContextKind::green) return reinterpret_cast<CUcontext>(&gpu.green);
  return reinterpret_cast<CUcontext>(&gpu.created);
}

Gpu& current_gpu() {
  require(this_thread().current != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  return *this_thread().current;
}

int index_of(const Gpu& gpu) { return static_cast<int>(&gpu - core().gpus.data()); }

void require_healthy(const Gpu& gpu) { require(!gpu.faulted, CUDA_ERROR_ILLEGAL_ADDRESS); }

}  // namespace memlane::testing::fake
