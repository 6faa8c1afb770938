// Between PyTorch's types and memlane's.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <cstdint>
#include <exception>
#include <string>

#include <memlane/detail/framework.hpp>

#include "releases.hpp"

namespace memlane::torch_plugin {

namespace caching = c10::cuda::CUDACachingAllocator;
namespace framework = detail::framework;

/// PyTorch never destroys a stream of its own. It numbers any other by its handle.
inline framework::StreamRef stream_ref(const c10::cuda::CUDAStream& stream) {
  cudaStream_t handle = stream.stream();
  return {stream.device_index(), handle, stream.id() != reinterpret_cast<c10::StreamId>(handle)};
}

inline c10::CachingAllocator::Stat to_stat(const framework::Gauge& gauge) noexcept {
  c10::CachingAllocator::Stat stat;
  stat.current = static_cast<std::int64_t>(gauge.current);
  stat.peak = static_cast<std::int64_t>(gauge.peak);
  stat.allocated = static_cast<std::int64_t>(gauge.added);
  stat.freed = static_cast<std::int64_t>(gauge.removed);
  return stat;
}

/// For the functions that Python calls: null, or why `install` failed.
template <typename Install>
const char* failure_of(Install install) noexcept {
  static thread_local std::string message;
  try {
    install();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

}  // namespace memlane::torch_plugin
