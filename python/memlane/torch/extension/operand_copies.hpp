// Copies on the GPU of an operator's operands that are on the host.
//
// A copy takes its operand's place below autograd, for one call. No tensor of the program's ever
// points at it, and the operator only reads it, so it never goes back.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "streamed_storages.hpp"

namespace memlane::torch_plugin {

/// A view with wider gaps is read where it is.
inline constexpr std::size_t kMostSpannedPerByte = 4;

/// The bytes from a plain tensor's first element to its last; zero for any other.
inline std::size_t span_of(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!tensor.defined() || !tensor.is_cuda() || impl.is_python_dispatch() || tensor.is_nested() ||
      tensor.layout() != at::kStrided || tensor.is_quantized() || !tensor.has_storage() ||
      releases::has_names(impl) || tensor.nbytes() < kSmallestStreamed) {
    return 0;
  }
  std::int64_t last = 0;
  for (std::int64_t axis = 0; axis != tensor.dim(); ++axis) {
    last += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  const std::size_t bytes = static_cast<std::size_t>(last + 1) * tensor.itemsize();
  return bytes <= kMostSpannedPerByte * tensor.nbytes() ? bytes : 0;
}

/// The weights whose role and order are known, so that a job that fits does not pay to report each
/// use. It only steers what is evicted first, so threads may race, and weights may share a slot.
class KnownWeights {
 public:
  /// Counts a use while nothing is on the host. True once enough have been reported.
  [[nodiscard]] bool note_use(const c10::StorageImpl& storage, std::uintptr_t address,
                              bool is_trained) noexcept {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const std::uint64_t hash =
        (address * kGoldenRatio + reinterpret_cast<std::uintptr_t>(&storage) + is_trained) *
        kGoldenRatio;
    std::atomic<std::uint64_t>& slot = slots_[hash >> (64 - kSlotBits)];
    const std::uint64_t unused = hash << kSlotBits;
    const std::uint64_t uses = slot.load(std::memory_order_relaxed) - unused;
    if (uses == kUsesReported) return true;
    slot.store(unused + (uses < kUsesReported ? uses + 1 : 1), std::memory_order_relaxed);
    is_empty_.store(false, std::memory_order_relaxed);
    return false;
  }

  /// While anything is on the host, roles change with use.
  void clear() noexcept {
    if (is_empty_.exchange(true, std::memory_order_relaxed)) return;
    for (auto& slot : slots_) slot.store(0, std::memory_order_relaxed);
  }

 private:
  static constexpr unsigned kSlotBits = 13;
  /// A few steps, even where each uses a weight three times.
  static constexpr std::uint64_t kUsesReported = 8;

  std::array<std::atomic<std::uint64_t>, std::size_t{1} << kSlotBits> slots_{};
  std::atomic<bool> is_empty_{true};
};

/// The copies for one call, which must queue its work on the current stream while this lives.
class OperandCopies {
 public:
  /// An undefined tensor if the operand itself is to be read. The operand outlives this.
  [[nodiscard]] at::Tensor stand_in(const at::Tensor& operand, bool is_weight) {
    const std::size_t bytes = span_of(operand);
    if (bytes == 0) return {};
    if (!is_weight) note_activation(operand);
    std::shared_ptr<const void> copy = fetch(operand, bytes, is_weight);
    if (!copy) return {};
    return alias_at(held_.emplace_back(std::move(copy)).get(), bytes, operand, operand.sizes(),
                    operand.strides());
  }
  /// Whether the call has read a weight that is known, with nothing on the host.
  [[nodiscard]] bool is_routine() const noexcept { return is_routine_; }

 private:
  static void note_activation(const at::Tensor& operand) {
    Gpu* gpu = Gpu::opened(operand.device().index());
    if (gpu != nullptr && gpu->activations) gpu->activations->note_operand(operand);
  }

  std::shared_ptr<const void> fetch(const at::Tensor& operand, std::size_t bytes, bool is_weight) {
    c10::StorageImpl& storage = *operand.storage().unsafeGetStorageImpl();
    framework::Streaming* streaming = streaming_for(storage);
    if (streaming == nullptr || !owns_its_block(storage)) return nullptr;
    const framework::AddressRange whole = range_of(storage);
    const std::uintptr_t begin =
        whole.begin + static_cast<std::size_t>(operand.storage_offset()) * operand.itemsize();
    detail::Read read{{begin, begin + bytes}};
    if (read.range.end > whole.end) return nullptr;  // A storage can be resized under its tensors.

    const bool is_active = streaming->is_active();
    const bool is_on_host = is_active && streaming->is_on_host(read.range);
    const at::TensorBase& base = operand.is_view() ? operand._base() : operand;
    if (is_weight && base.is_leaf()) {
      read.is_trained = base.requires_grad() && c10::GradMode::is_enabled();
      if (is_active) {
        known_weights.clear();
      } else if (known_weights.note_use(storage, begin, read.is_trained)) {
        is_routine_ = true;
        return nullptr;
      }
      read.watch = watch_maker(storage);
      read.is_watched = is_on_host && !UnseenCode::instance().is_present();
    } else if (!is_on_host) {
      return nullptr;
    }
    const framework::StreamRef stream =
        stream_ref(c10::cuda::getCurrentCUDAStream(data_of(storage).device().index()));
    if (!stream.is_lasting && stream.handle != nullptr) return nullptr;
    try {
      return streaming->begin_read(read, stream.handle);
    } catch (const std::exception&) {
      return nullptr;  // If the GPU has failed, the operator says so.
    }
  }

  static inline KnownWeights known_weights;
  c10::SmallVector<std::shared_ptr<const void>, 2> held_;
  bool is_routine_ = false;
};

}  // namespace memlane::torch_plugin
