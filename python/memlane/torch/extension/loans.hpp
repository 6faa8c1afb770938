// Blocks that `torch.multiprocessing` has sent to other processes. PyTorch itself counts their
// users, and orders the streams with events.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <memlane/detail/sharing.hpp>

#include "bridge.hpp"
#include "ipc_handle.hpp"

namespace memlane::torch_plugin {

class Loans {
 public:
  /// The same for as long as the block lives: a receiver takes tensors with equal handles and
  /// offsets for one storage. A queue would drop a message whose sender throws, and leave the
  /// receiver waiting; so a block that cannot be sent gets a handle that throws when it is opened.
  [[nodiscard]] caching::ShareableHandle lend(void* block, std::size_t size, const Device& gpu) {
    try {
      const MemoryView memory = MemoryView::borrow(block, size, gpu);
      const auto loan = loan_of(memory);
      if (!loan) return share_plainly(memory);
      return {offset_in(loan->pages, block),
              ipc::of_pages(loan->page_bytes, loan->descriptors, loan->handle)};
    } catch (const std::exception& error) {
      const std::string failure = std::string(kFailure) + error.what();
      std::fprintf(stderr, "%s\n", failure.c_str());
      return {0, ipc::of_pages(kAnyPageBytes, {}, failure)};
    }
  }

  [[nodiscard]] bool any() const noexcept { return count_.load(std::memory_order_relaxed) != 0; }

  /// For every block that is freed. A forked child must not take the lock.
  void end(void* block) {
    if (!any() || lender_.load() != getpid()) return;
    const std::lock_guard guard(mutex_);
    loans_.erase(block);
    count_.store(loans_.size());
  }

  /// Maps what any sender's handle names for the current GPU, and gives its start.
  [[nodiscard]] static std::shared_ptr<void> open(std::string handle,
                                                  caching::CUDAAllocator& replaced) {
    const std::string_view tail = ipc::tail_of(handle);
    TORCH_CHECK(!tail.starts_with(kFailure), tail);
    if (!detail::sharing::is_handle(tail)) return replaced.getIpcDevPtr(std::move(handle));
    const auto borrowed = std::make_shared<Borrowed>();
    borrowed->gpu = c10::cuda::current_device();
    borrowed->view = import_memory(tail);
    const Device here = Device::cuda(borrowed->gpu);
    const Device there = borrowed->view.device();
    TORCH_CHECK(here == there || here.enable_peer_access(there), "the shared tensor is on ",
                to_string(there), ", which ", to_string(here), " cannot reach");
    return {borrowed, borrowed->view.data()};
  }

 private:
  using Loan = detail::sharing::Loan;

  static constexpr std::string_view kFailure = "memlane: a CUDA tensor could not be sent: ";
  /// PyTorch divides by the size before it finds that there is no page.
  static constexpr std::size_t kAnyPageBytes = std::size_t{2} << 20;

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

  static std::ptrdiff_t offset_in(const void* start, const void* block) {
    return static_cast<const char*>(block) - static_cast<const char*>(start);
  }

  /// Null for a block that is not in memlane's pages.
  std::shared_ptr<const Loan> loan_of(const MemoryView& block) {
    static const ipc::DescriptorAccess access = ipc::DescriptorAccess::probe();
    lender_.store(getpid());
    const std::lock_guard guard(mutex_);
    if (const auto known = loans_.find(block.data()); known != loans_.end()) return known->second;
    auto loan = detail::sharing::lend(block, access.is_possible);
    if (!loan) return nullptr;
    loans_.emplace(block.data(), loan);
    count_.store(loans_.size());
    warn_once_of(loan->obstacle.empty() ? access.obstacle : loan->obstacle);
    return loan;
  }

  /// The sender cannot tell who will receive, and the error of a receiver without memlane names no
  /// cure. A Python warning could be turned into an error, which would lose the message.
  void warn_once_of(const std::string& obstacle) {
    if (obstacle.empty() || std::exchange(has_warned_, true)) return;
    std::fprintf(stderr,
                 "memlane: warning: a process without memlane may fail to open the CUDA tensors "
                 "that this one sends, because %s. Install memlane in the receiver too, or set "
                 "MEMLANE_MOVE_PAGES=0 in the sender.\n",
                 obstacle.c_str());
  }

  /// As PyTorch's own allocator does.
  static caching::ShareableHandle share_plainly(const MemoryView& block) {
    const c10::cuda::CUDAGuard guard(static_cast<c10::DeviceIndex>(block.device().index()));
    void* start = detail::sharing::allocation_under(block);
    cudaIpcMemHandle_t handle{};
    if (start == nullptr || cudaIpcGetMemHandle(&handle, start) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
      throw std::invalid_argument(
          "it lies neither in memlane's GPU pages nor in memory from cudaMalloc. It may be "
          "spilled, or from another library's allocator or a pool that can be paused. Send a "
          "clone, or set MEMLANE_MOVE_PAGES=0 in the sender.");
    }
    return {offset_in(start, block.data()), ipc::of_plain(handle)};
  }

  std::mutex mutex_;
  std::unordered_map<void*, std::shared_ptr<const Loan>> loans_;
  bool has_warned_ = false;
  std::atomic<std::size_t> count_{0};
  std::atomic<pid_t> lender_{0};
};

}  // namespace memlane::torch_plugin
