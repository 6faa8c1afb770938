// A storage, as the streaming of its GPU's pool sees it.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "blocks.hpp"
#include "storage_watch.hpp"

namespace memlane::torch_plugin {

/// Null unless the tensor has one on a GPU.
inline c10::StorageImpl* gpu_storage_of(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda() || !tensor.has_storage()) return nullptr;
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  return storage.device().is_cuda() ? storage.unsafeGetStorageImpl() : nullptr;
}

/// A tensor of the same type and device over memory that it does not own.
inline at::Tensor alias_at(const void* address, std::size_t bytes, const at::Tensor& like,
                           c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes,
                       c10::DataPtr(const_cast<void*>(address), like.device()));
  auto alias =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), like.key_set(), like.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return alias;
}

inline framework::AddressRange range_of(c10::StorageImpl& storage) {
  const auto begin = reinterpret_cast<std::uintptr_t>(data_of(storage).get());
  return {begin, begin + storage.nbytes()};
}

/// Null unless the storage is on a GPU whose pool spills.
inline framework::Streaming* streaming_for(c10::StorageImpl& storage) {
  const c10::Device device = data_of(storage).device();
  Gpu* gpu = device.is_cuda() ? Gpu::opened(device.index()) : nullptr;
  return gpu != nullptr && gpu->streaming ? &*gpu->streaming : nullptr;
}

inline bool owns_its_block(c10::StorageImpl& storage) {
  const c10::DataPtr& data = data_of(storage);
  return data.get_deleter() == &Blocks::deallocate || is_copy_on_write(data);
}

inline detail::MakeWatch watch_maker(c10::StorageImpl& storage) {
  return [&storage] { return std::make_unique<const StorageWatch>(storage); };
}

inline void note_escape(c10::StorageImpl& storage) {
  framework::Streaming* streaming = streaming_for(storage);
  if (streaming != nullptr && storage.nbytes() >= kSmallestStreamed && owns_its_block(storage)) {
    streaming->note_escape(range_of(storage), std::make_unique<const StorageWatch>(storage));
  }
}

}  // namespace memlane::torch_plugin
