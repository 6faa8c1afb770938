// A fused optimizer's step, some of whose tensors are on the host.
//
// The step treats each element apart, so it gives the same bits when it is made in slices, each
// with copies on the GPU.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include <memlane/detail/round_trips.hpp>

#include "streamed_storages.hpp"

namespace memlane::torch_plugin {

class FusedStep {
 public:
  using Call = std::function<void(torch::jit::Stack& arguments)>;

  /// The operator takes lists with an entry for each parameter, and gives nothing.
  FusedStep(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments)
      : arguments_(arguments) {
    for (std::size_t at = 0; at != arguments.size(); ++at) {
      if (!arguments[at].isTensorList() || arguments[at].toListRef().empty()) continue;
      const bool is_sliced = schema.arguments()[at].name() != "state_steps";
      lists_.push_back({at, arguments[at].toTensorVector(), is_sliced});
    }
  }

  /// Makes the whole step through `call`. False, with nothing done, if it is best made as it is.
  [[nodiscard]] bool run(const Call& call) {
    gpu_ = find_gpu();
    if (gpu_ == nullptr) return false;
    std::vector<std::size_t> away;
    std::vector<std::size_t> resident;
    std::size_t left = 0;
    for (std::size_t index = 0; index != parameters().size(); ++index) {
      const std::size_t bytes = bytes_per_element(index) * count_of(index);
      (bytes != 0 ? away : resident).push_back(index);
      left += bytes;
    }
    const framework::StreamRef stream = stream_ref(c10::cuda::getCurrentCUDAStream(gpu_->index));
    if (left < kFewestBytes || (!stream.is_lasting && stream.handle != nullptr)) return false;
    const auto trips = framework::RoundTrips::begin(gpu_->allocator, stream.handle);
    if (!trips) return false;

    // The resident parameters are spread over the batches, where the link's time hides theirs.
    const std::size_t per_batch = 1 + resident.size() * trips->room() / left;
    const auto end_batch = [&](std::size_t most) {
      for (; most != 0 && !resident.empty(); --most, resident.pop_back()) {
        for (List& list : lists_) list.batch.push_back(list.tensors[resident.back()]);
      }
      trips->run([&] { call_with_batch(call); });
    };
    for (const std::size_t index : away) {
      const std::size_t element_bytes = bytes_per_element(index);
      for (std::size_t first = 0; first != count_of(index);) {
        if (elements_in(trips->room(), element_bytes) == 0) end_batch(per_batch);
        const std::size_t count =
            std::min(count_of(index) - first, elements_in(trips->room(), element_bytes));
        add_slice(index, first, count, *trips);
        first += count;
      }
    }
    end_batch(resident.size());
    return true;
  }

 private:
  /// Less is over before both directions of the link are busy.
  static constexpr std::size_t kFewestBytes = std::size_t{32} << 20;
  /// Slices start at multiples of this many elements, and so keep their tensor's alignment.
  static constexpr std::size_t kSliceGrain = std::size_t{1} << 16;

  struct List {
    std::size_t position;  ///< Among the arguments.
    std::vector<at::Tensor> tensors;
    bool is_sliced;
    std::vector<at::Tensor> batch = {};
    bool is_on_host = false;  ///< For the parameter that `bytes_per_element` was last asked about.
  };

  [[nodiscard]] const std::vector<at::Tensor>& parameters() const { return lists_.front().tensors; }
  [[nodiscard]] std::size_t count_of(std::size_t index) const {
    return static_cast<std::size_t>(parameters()[index].numel());
  }
  [[nodiscard]] std::size_t elements_in(std::size_t room, std::size_t element_bytes) const {
    const std::size_t padding = std::min(room, lists_.size() * framework::RoundTrips::kAlignment);
    return (room - padding) / std::max<std::size_t>(element_bytes, 1) / kSliceGrain * kSliceGrain;
  }

  /// Null if the tensor's elements are not all of one run of plain memory on a GPU.
  [[nodiscard]] static std::byte* elements_of(const at::Tensor& tensor) {
    c10::StorageImpl* storage = gpu_storage_of(tensor);
    if (storage == nullptr || tensor.layout() != at::kStrided || tensor.is_nested() ||
        tensor.unsafeGetTensorImpl()->is_python_dispatch() ||
        !tensor.is_non_overlapping_and_dense() || is_copy_on_write(data_of(*storage))) {
      return nullptr;
    }
    const auto offset = static_cast<std::size_t>(tensor.storage_offset()) * tensor.itemsize();
    if (offset + tensor.nbytes() > storage->nbytes()) return nullptr;
    return static_cast<std::byte*>(data_of(*storage).get()) + offset;
  }

  /// Null if the operator might refuse some entries, which it must do before it has changed any.
  [[nodiscard]] Gpu* find_gpu() const {
    if (lists_.empty() || !lists_.front().is_sliced) return nullptr;
    const c10::Device device = parameters().front().device();
    Gpu* gpu = device.is_cuda() ? Gpu::opened(device.index()) : nullptr;
    if (gpu == nullptr || !gpu->streaming || !gpu->streaming->is_active()) return nullptr;
    for (const List& list : lists_) {
      if (list.tensors.size() != parameters().size()) return nullptr;
      for (std::size_t index = 0; list.is_sliced && index != list.tensors.size(); ++index) {
        const at::Tensor& each = list.tensors[index];
        const at::Tensor& parameter = parameters()[index];
        const bool is_alike = each.defined() && each.device() == device &&
                              (each.numel() == 0 || elements_of(each) != nullptr) &&
                              each.dtype() == list.tensors.front().dtype() &&
                              has_layout_of(parameter, each);
        if (!is_alike) return nullptr;
      }
    }
    return any_overlap() ? nullptr : gpu;
  }

  [[nodiscard]] static bool has_layout_of(const at::Tensor& parameter, const at::Tensor& other) {
    if (other.sizes() != parameter.sizes()) return false;
    for (std::int64_t axis = 0; axis != other.dim(); ++axis) {
      if (other.size(axis) != 1 && other.stride(axis) != parameter.stride(axis)) return false;
    }
    return true;
  }

  /// A parameter that is listed twice is updated twice, which two copies under way would not be.
  [[nodiscard]] bool any_overlap() const {
    std::vector<std::pair<const std::byte*, const std::byte*>> spans;
    for (const List& list : lists_) {
      for (const at::Tensor& each : list.tensors) {
        if (!list.is_sliced || each.numel() == 0) continue;
        spans.emplace_back(elements_of(each), elements_of(each) + each.nbytes());
      }
    }
    std::ranges::sort(spans);
    const auto overlap = [](const auto& low, const auto& high) { return high.first < low.second; };
    return std::ranges::adjacent_find(spans, overlap) != spans.end();
  }

  /// What each element of a parameter has on the host, in all the lists.
  std::size_t bytes_per_element(std::size_t index) {
    std::size_t bytes = 0;
    for (List& list : lists_) {
      const at::Tensor& tensor = list.tensors[index];
      const auto begin = reinterpret_cast<std::uintptr_t>(elements_of(tensor));
      list.is_on_host = list.is_sliced && tensor.numel() != 0 &&
                        gpu_->streaming->is_on_host({begin, begin + tensor.nbytes()});
      bytes += list.is_on_host ? tensor.itemsize() : 0;
    }
    return bytes;
  }

  void add_slice(std::size_t index, std::size_t first, std::size_t count,
                 framework::RoundTrips& trips) {
    for (List& list : lists_) {
      const at::Tensor& whole = list.tensors[index];
      if (!list.is_sliced) {
        list.batch.push_back(whole);
        continue;
      }
      const std::size_t bytes = count * whole.itemsize();
      void* address = elements_of(whole) + first * whole.itemsize();
      const auto begin = reinterpret_cast<std::uintptr_t>(address);
      if (list.is_on_host) address = trips.fetch({begin, begin + bytes});
      list.batch.push_back(alias_at(address, bytes, whole, static_cast<std::int64_t>(count), 1));
    }
  }

  void call_with_batch(const Call& call) {
    torch::jit::Stack stack(arguments_.begin(), arguments_.end());
    for (List& list : lists_) stack[list.position] = std::exchange(list.batch, {});
    call(stack);
  }

  c10::ArrayRef<c10::IValue> arguments_;
  std::vector<List> lists_;  // Those that are not empty.
  Gpu* gpu_ = nullptr;
};

}  // namespace memlane::torch_plugin
