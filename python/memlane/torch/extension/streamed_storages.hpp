// A storage, as the streaming of its GPU's pool sees it.
#pragma once

#include <cstdint>
#include <memory>

#include "blocks.hpp"
#include "storage_watch.hpp"

namespace memlane::torch_plugin {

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
