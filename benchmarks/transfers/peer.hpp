// What memlane is compared with: the CUDA runtime, or on the CPU the C library.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <memlane/device.hpp>
#include <memlane/stream.hpp>

namespace memlane::bench::transfers {

struct Direction {
  MemoryKind from = MemoryKind::host;
  MemoryKind to = MemoryKind::device;
};

/// Copies, laid out as `cudaMemcpyBatchAsync` takes them.
struct CopyList {
  std::vector<void*> to;
  std::vector<const void*> from;
  std::vector<std::size_t> bytes;
};

/// Rows that lie `pitch` apart in the source, and follow each other in the destination.
struct Rows {
  std::size_t count = 0;
  std::size_t bytes = 0;
  std::size_t pitch = 0;
};

/// The `queue_` calls go on the stream that the peer was made for.
class Peer {
 public:
  virtual ~Peer() = default;

  [[nodiscard]] virtual std::string name() const = 0;

  virtual void queue_copy(void* to, const void* from, std::size_t bytes, Direction direction) = 0;
  virtual void queue_rows(void* to, const void* from, Rows rows, Direction direction) = 0;
  virtual void queue_fill(void* to, std::byte value, std::size_t bytes) = 0;
  [[nodiscard]] virtual bool has_batch_call() const = 0;
  virtual void queue_batch(const CopyList& copies) = 0;
  virtual void synchronize() = 0;

  /// Blocks, and does not wait for the stream, so it shows work that was left unfinished there.
  virtual void copy_now(void* to, const void* from, std::size_t bytes) = 0;

  [[nodiscard]] virtual std::shared_ptr<void> allocate_pinned(std::size_t bytes) = 0;
  [[nodiscard]] virtual bool is_pinned(const void* pointer) = 0;
  /// Throws unless the GPU has ample room for it.
  [[nodiscard]] virtual std::shared_ptr<void> allocate_managed(std::size_t bytes) = 0;
  /// Moves managed pages to the GPU, and waits for that.
  virtual void make_resident(const void* managed, std::size_t bytes) = 0;
};

/// Defined only where `MEMLANE_CUDA_PEER` is.
[[nodiscard]] std::unique_ptr<Peer> make_cuda_peer(const Stream& stream);

}  // namespace memlane::bench::transfers
