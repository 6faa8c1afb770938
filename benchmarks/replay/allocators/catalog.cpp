#include "replay/allocators/catalog.hpp"

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "replay/allocators/built_in.hpp"
#include "replay/allocators/module.hpp"

namespace memlane::bench {
namespace {

AllocatorLibrary open_module(std::string_view name, const Device& device) {
  void* entry = load_from_module(name, "memlane_replay_open");
  AllocatorLibrary library;
  reinterpret_cast<decltype(&memlane_replay_open)>(entry)(device.index(), library);
  return library;
}

/// PyTorch reads its settings as it loads. The user's own would change what the name means.
AllocatorLibrary open_torch(const Device& device, const char* settings,
                            const char* plugin = nullptr) {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment yet.
  unsetenv("PYTORCH_CUDA_ALLOC_CONF");
  unsetenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  setenv("PYTORCH_ALLOC_CONF", settings, 1);
  // NOLINTEND(concurrency-mt-unsafe)
  if (plugin != nullptr) {
    void* install = load_from_module("torch", "memlane_replay_install");
    if (const char* failure =
            reinterpret_cast<decltype(&memlane_replay_install)>(install)(plugin)) {
      throw MissingModule(failure);
    }
  }
  return open_module("torch", device);
}

AllocatorLibrary open_torch_on_memlane(const Device& device) {
  const char* plugin = std::getenv(kTorchPluginVariable);  // NOLINT(concurrency-mt-unsafe)
  if (plugin == nullptr) throw MissingModule("give --torch-plugin what `memlane build` prints");
  return open_torch(device, "expandable_segments:False", plugin);
}

constexpr std::array kKinds = {
    AllocatorKind{.name = kMemlane,
                  .description = "a Pool with default settings",
                  .open = [](const Device&) { return memlane_library(); }},
    AllocatorKind{.name = "torch-memlane",
                  .description = "memlane's plug-in, as PyTorch's allocator",
                  .only_on = DeviceType::cuda,
                  .open = open_torch_on_memlane,
                  .order = FreeOrder::allocating_stream,
                  .has_default_stream = true},
    AllocatorKind{.name = kMallocAsync,
                  .description = "cudaMallocAsync on its own pool, which releases nothing",
                  .only_on = DeviceType::cuda,
                  .open = [](const Device& gpu) { return open_module("cuda_async", gpu); }},
    AllocatorKind{
        .name = "torch",
        .description = "PyTorch's caching allocator",
        .only_on = DeviceType::cuda,
        .open = [](const Device& gpu) { return open_torch(gpu, "expandable_segments:False"); },
        .order = FreeOrder::allocating_stream,
        .has_default_stream = true},
    AllocatorKind{
        .name = kTorchExpandable,
        .description = "PyTorch's caching allocator with expandable segments",
        .only_on = DeviceType::cuda,
        .open = [](const Device& gpu) { return open_torch(gpu, "expandable_segments:True"); },
        .order = FreeOrder::allocating_stream,
        .has_default_stream = true},
    AllocatorKind{.name = "rmm",
                  .description = "RMM's pool; its size is chosen, at half the free memory",
                  .only_on = DeviceType::cuda,
                  .open = [](const Device& gpu) { return open_module("rmm", gpu); },
                  .peak = PeakSource::chosen},
    AllocatorKind{.name = "malloc",
                  .description = "malloc and free; reserved is its heap and mapped blocks",
                  .only_on = DeviceType::cpu,
                  .open = [](const Device&) { return malloc_library(); },
                  .peak = PeakSource::sampled,
                  .order = FreeOrder::none,
                  .takes_limit = false},
    AllocatorKind{.name = "pmr",
                  .description = "synchronized_pool_resource; reserved is what it holds from new",
                  .only_on = DeviceType::cpu,
                  .open = [](const Device&) { return pmr_library(); },
                  .order = FreeOrder::none},
};

}  // namespace

std::span<const AllocatorKind> allocator_kinds() { return kKinds; }

const AllocatorKind& find_allocator(std::string_view name) {
  std::string names;
  for (const AllocatorKind& kind : kKinds) {
    if (kind.name == name) return kind;
    names.append(names.empty() ? "" : ", ").append(kind.name);
  }
  throw std::invalid_argument("no allocator is called '" + std::string(name) + "'; there are " +
                              names);
}

}  // namespace memlane::bench
