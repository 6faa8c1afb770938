// Blocks that `torch.multiprocessing` has sent to other processes. PyTorch itself counts their
// users, and orders the streams with events.
#pragma once

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include <memlane/detail/sharing.hpp>

#include "bridge.hpp"

namespace memlane::torch_plugin {

class Loans {
 public:
  /// The same bytes for as long as the block lives, and never again: a consumer takes tensors with
  /// equal handles for one storage.
  [[nodiscard]] std::string lend(const framework::BlockInfo& block, const Device& gpu) {
    auto* pointer = reinterpret_cast<void*>(block.address);
    lender_.store(getpid());
    const std::lock_guard guard(mutex_);
    if (const auto known = handles_.find(pointer); known != handles_.end()) return known->second;
    std::string handle = detail::sharing::lend(MemoryView::borrow(pointer, block.size, gpu));
    handles_.emplace(pointer, handle);
    count_.store(handles_.size());
    return handle;
  }

  /// For every block that is freed. A forked child must not take the lock.
  void end(void* pointer) {
    if (count_.load(std::memory_order_relaxed) == 0 || lender_.load() != getpid()) return;
    const std::lock_guard guard(mutex_);
    if (const auto loan = handles_.extract(pointer)) detail::sharing::end_loan(loan.mapped());
    count_.store(handles_.size());
  }

  /// Maps a lent block for the current GPU.
  [[nodiscard]] static std::shared_ptr<void> open(const std::string& handle) {
    const auto borrowed = std::make_shared<Borrowed>();
    borrowed->gpu = c10::cuda::current_device();
    borrowed->view = import_memory(handle);
    const Device here = Device::cuda(borrowed->gpu);
    const Device there = borrowed->view.device();
    TORCH_CHECK(here == there || here.enable_peer_access(there), "the shared tensor is on ",
                to_string(there), ", which ", to_string(here), " cannot reach");
    return {borrowed, borrowed->view.data()};
  }

 private:
  struct Borrowed {
    /// PyTorch lets go before it waits for any stream, and unmapping waits for none.
    ~Borrowed() {
      try {
        const c10::cuda::CUDAGuard guard(gpu);
        if (!view.empty()) c10::cuda::device_synchronize();
      } catch (const std::exception&) {
        // The GPU does no more work for this process.
      }
    }

    c10::DeviceIndex gpu = 0;
    MemoryView view;
  };

  std::mutex mutex_;
  std::unordered_map<void*, std::string> handles_;
  std::atomic<std::size_t> count_{0};
  std::atomic<pid_t> lender_{0};
};

}  // namespace memlane::torch_plugin
