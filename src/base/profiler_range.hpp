#pragma once

#include <cstddef>

namespace memlane::detail {

/// An NVTX range in the domain "memlane", which Nsight Systems shows with its count of bytes. It
/// costs one comparison without a profiler, and does nothing in a build without NVTX's headers.
class ProfilerRange {
 public:
  ProfilerRange(const char* name, std::size_t bytes) noexcept;
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace memlane::detail
