// What the plug-in keeps for each GPU that PyTorch has used.
#pragma once

#include <array>
#include <atomic>
#include <limits>
#include <mutex>
#include <optional>

#include <memlane/detail/streaming.hpp>
#include <memlane/error.hpp>

#include "activations.hpp"
#include "library_blocks.hpp"
#include "private_pools.hpp"
#include "python_threads.hpp"
#include "segments.hpp"
#include "unseen_code.hpp"

namespace memlane::torch_plugin {

/// Never destroyed: tensors may be freed at any point of the process's exit.
class Gpu {
 public:
  /// Opens the GPU if this is its first use.
  [[nodiscard]] static Gpu& open(c10::DeviceIndex index, caching::CUDAAllocator& native,
                                 Loans& loans) {
    TORCH_CHECK(index >= 0 && index < kMostGpus, "invalid device index ", static_cast<int>(index));
    if (Gpu* known = opened(index)) return *known;
    static auto* const opening = new std::mutex;
    const std::lock_guard guard(*opening);
    if (opened(index) == nullptr) {
      all[static_cast<unsigned char>(index)] = new Gpu(index, native, loans);
      bound = std::max<int>(bound, index + 1);
    }
    return *opened(index);
  }

  /// Null if it has not been, for questions that must not cost a GPU its first context.
  [[nodiscard]] static Gpu* opened(c10::DeviceIndex index) noexcept {
    return index >= 0 && index < kMostGpus
               ? all[static_cast<unsigned char>(index)].load(std::memory_order_acquire)
               : nullptr;
  }

  /// The first opened one of which `holds` is true, or null.
  template <typename Holds>
  static Gpu* find(Holds holds) {
    for (int index = 0, end = bound.load(std::memory_order_acquire); index != end; ++index) {
      Gpu* each = opened(static_cast<c10::DeviceIndex>(index));
      if (each != nullptr && holds(*each)) return each;
    }
    return nullptr;
  }
  template <typename Visit>
  static void for_each_opened(Visit visit) {
    find([&](Gpu& each) {
      visit(each);
      return false;
    });
  }

  [[nodiscard]] c10::Device device() const noexcept { return {c10::kCUDA, index}; }
  /// The pool's memory, less the segments that PyTorch's own allocator shows.
  [[nodiscard]] Ranges shared_ranges() const {
    return without(allocator.mapped(), pools.pausable().all());
  }

  const c10::DeviceIndex index;
  framework::Allocator allocator;
  PrivatePools pools;
  std::optional<framework::Streaming> streaming;  ///< Only if the pool spills.
  std::optional<Activations> activations;         ///< The same.

 private:
  static constexpr int kMostGpus = std::numeric_limits<c10::DeviceIndex>::max();

  Gpu(c10::DeviceIndex gpu, caching::CUDAAllocator& native, Loans& loans)
      : index(gpu), allocator(Device::cuda(gpu).pool()), pools(gpu, native, allocator, loans) {
    const double fraction = releases::configured_fraction();
    if (fraction < 1) allocator.set_fraction(fraction);
    allocator.on_shortage([this] { pools.release_unused(); });
    allocator.on_pause([this](std::set<std::uintptr_t>& kept) {
      if (pools.has_routes()) {
        throw CaptureError("a graph is being captured, or a private pool is being allocated from");
      }
      add_library_blocks(index, kept);
    });
    if (!framework::Streaming::is_wanted(allocator)) return;
    streaming.emplace(allocator, [] {
      const std::shared_ptr<const void> hold = hold_python_threads();
      return UnseenCode::instance().is_present() ? nullptr : hold;
    });
    activations.emplace(gpu, allocator);
  }

  static inline std::array<std::atomic<Gpu*>, kMostGpus> all{};
  static inline std::atomic<int> bound{0};  // One more than the highest that was opened.
};

}  // namespace memlane::torch_plugin
