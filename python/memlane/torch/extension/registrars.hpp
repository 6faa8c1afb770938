// Libraries that register all of PyTorch's memory with a network card, as torchcomms does.
//
// They take the segments of a snapshot, and follow later ones as trackers. A page that moved would
// leave its registration behind, so once there is one, new tensors come from PyTorch's allocator.
#pragma once

#include <c10/util/env.h>
#include <dlfcn.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "gpu.hpp"

namespace memlane::torch_plugin {

class Registrars {
 public:
  [[nodiscard]] bool any() const noexcept { return any_.load(std::memory_order_relaxed); }

  /// `caller` is an address in the code that attaches the tracker.
  void add(const caching::AllocatorTraceTracker& tracker, const void* caller) {
    if (registers_only_pools(caller)) return;
    const std::lock_guard guard(mutex_);
    trackers_.push_back(tracker);
    any_ = true;
  }

  /// The pool's segments are in a snapshot, and so may be registered from now on.
  void note_shown(const Gpu& gpu) {
    const Ranges ranges = gpu.shared_ranges();
    const std::lock_guard guard(mutex_);
    for (const auto [begin, end] : ranges) shown_[gpu.index].emplace(begin, end);
  }

  /// Tells the trackers of those that are no longer whole.
  void note_changes(const Gpu& gpu) {
    if (!any()) return;
    std::vector<caching::TraceEntry> gone;
    std::unique_lock lock(mutex_);
    auto& shown = shown_[gpu.index];
    const Ranges mapped = shown.empty() ? Ranges() : gpu.shared_ranges();
    std::erase_if(shown, [&](const auto& segment) {
      const auto [begin, end] = segment;
      if (without({{begin, end}}, mapped).empty()) return false;
      gone.emplace_back(caching::TraceEntry::SEGMENT_FREE, gpu.index, begin, end - begin, nullptr,
                        c10::MempoolId_t{}, 0);
      return true;
    });
    const auto trackers = gone.empty() ? decltype(trackers_)() : trackers_;
    lock.unlock();
    for (const auto& event : gone) {
      for (const auto& tracker : trackers) tracker(event);
    }
  }

 private:
  /// PyTorch's process group attaches one for the `MemPool`s that it is given, and takes the rest
  /// only if a variable asks for that.
  static bool registers_only_pools(const void* caller) {
    Dl_info library{};
    if (dladdr(caller, &library) == 0 || library.dli_fname == nullptr ||
        std::string_view(library.dli_fname).find("libtorch_cuda") == std::string_view::npos) {
      return false;
    }
    for (const char* name : {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
                             "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"}) {
      const std::string value = c10::utils::get_env(name).value_or("");
      if (!value.empty() && std::string_view("1yYtT").find(value[0]) != std::string_view::npos) {
        return false;
      }
    }
    return true;
  }

  std::atomic<bool> any_{false};
  std::mutex mutex_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
  std::map<int, std::map<std::uintptr_t, std::uintptr_t>> shown_;
};

}  // namespace memlane::torch_plugin
