// The allocators that can be compared, and how each differs from the rest.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "replay/allocators/allocator.hpp"

namespace memlane::bench {

inline constexpr std::string_view kMemlane = "memlane";
/// Names the file of memlane's plug-in for PyTorch, in the environment of each replay's process.
inline constexpr const char* kTorchPluginVariable = "REPLAY_TORCH_PLUGIN";
inline constexpr std::string_view kMallocAsync = "cuda-async";
inline constexpr std::string_view kTorchExpandable = "torch-expandable";

/// Where an allocator's peak of reserved bytes comes from.
enum class PeakSource {
  counted,  ///< It keeps the figure itself.
  sampled,  ///< It is asked after every allocation, in a replay that is not timed.
  chosen,   ///< Its user sets the size, so the figure says nothing about the allocator.
};

/// Whose queued work an allocator lets finish before a freed block is used again.
enum class FreeOrder { none, freeing_stream, allocating_stream };

struct AllocatorKind {
  std::string_view name;
  std::string_view description;
  std::optional<DeviceType> only_on = std::nullopt;
  /// Throws `MissingModule`. It may set the environment, so a process opens only one kind.
  AllocatorLibrary (*open)(const Device& device) = nullptr;
  PeakSource peak = PeakSource::counted;
  FreeOrder order = FreeOrder::freeing_stream;
  bool takes_limit = true;
  /// Whether a trace's first stream is the default one, as it is for most of its programs.
  bool has_default_stream = false;

  [[nodiscard]] bool runs_on(DeviceType device) const { return !only_on || *only_on == device; }
};

[[nodiscard]] std::span<const AllocatorKind> allocator_kinds();
/// Throws `std::invalid_argument`, which lists the names.
[[nodiscard]] const AllocatorKind& find_allocator(std::string_view name);

}  // namespace memlane::bench
