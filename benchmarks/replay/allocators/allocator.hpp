// The one interface through which every allocator is called, so that all pay the same overhead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <memlane/stream.hpp>

namespace memlane::bench {

struct Usage {
  std::size_t reserved = 0;
  std::size_t peak_reserved = 0;
  std::optional<std::uint64_t> page_moves = std::nullopt;
};

/// A stream is given by its place in `AllocatorSetup::streams`. Calls are thread-safe.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Throws `std::bad_alloc`, and only that, for want of memory.
  virtual void* allocate(std::size_t bytes, unsigned stream) = 0;
  virtual void deallocate(void* pointer, std::size_t bytes, unsigned stream) = 0;
  virtual Usage usage() = 0;
  /// Each further thread calls this before its first allocation.
  virtual void enter_thread() {}
};

struct AllocatorSetup {
  Device device;
  std::span<const Stream> streams;  ///< They outlive the allocator.
  std::optional<std::size_t> limit = std::nullopt;
};

/// An allocator's library, loaded and ready. A GPU module returns one from `memlane_replay_open`.
struct AllocatorLibrary {
  std::string version;
  /// A new allocator that holds no memory. One exists at a time.
  std::unique_ptr<Allocator> (*create)(const AllocatorSetup& setup) = nullptr;
};

template <class Concrete>
std::unique_ptr<Allocator> create_allocator(const AllocatorSetup& setup) {
  return std::make_unique<Concrete>(setup);
}

}  // namespace memlane::bench

extern "C" [[gnu::visibility("default")]] void memlane_replay_open(
    int device, memlane::bench::AllocatorLibrary& library);
/// Of the module for PyTorch: loads memlane's plug-in and installs it. Null, or else why not.
extern "C" [[gnu::visibility("default")]] const char* memlane_replay_install(const char* plugin);
