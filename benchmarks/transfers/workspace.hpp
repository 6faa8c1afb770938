// The stream and the memory that memlane and its peer share.
#pragma once

#include <sched.h>

#include <map>
#include <memory>
#include <utility>

#include <memlane/memory_view.hpp>

#include "transfers/peer.hpp"

namespace memlane::bench::transfers {

struct Slice {
  std::size_t offset = 0;
  std::byte* data = nullptr;
};

/// Memory that is handed out slice after slice, so that no sample finds its bytes in a cache.
struct Region {
  std::shared_ptr<void> owner;  ///< Null if the view owns the memory.
  MemoryView view;
  std::size_t cursor = 0;

  /// Starts on a page of its own.
  Slice next(std::size_t bytes);
};

struct WorkspaceOptions {
  std::size_t max_size = 0;
  /// The cores that write the random data, which may be more than the process is confined to.
  cpu_set_t setup_cores = {};
  /// False takes all pinned memory from memlane, which saves time where no rate is a ceiling.
  bool peer_allocates_pinned = true;
};

class Workspace {
 public:
  /// On `Device::best()`.
  explicit Workspace(const WorkspaceOptions& options);

  [[nodiscard]] bool on_gpu() const noexcept { return device_.type() == DeviceType::cuda; }
  [[nodiscard]] const Device& device() const noexcept { return device_; }
  [[nodiscard]] const Stream& stream() const noexcept { return stream_; }
  [[nodiscard]] Peer& peer() const noexcept { return *peer_; }
  /// As asked, or less if memory is short.
  [[nodiscard]] std::size_t max_size() const noexcept { return max_size_; }
  [[nodiscard]] std::size_t region_bytes() const noexcept { return region_bytes_; }

  /// Made when first asked for. It holds random bytes, and only random bytes may be written to it.
  Region& random(MemoryKind kind);
  /// A second region of that kind, to be overwritten with anything. Not for managed memory.
  Region& scratch(MemoryKind kind);
  /// A region that is not the one which `random(direction.from)` gives.
  Region& destination(Direction direction);

 private:
  Region make_region(MemoryKind kind, bool from_peer);
  void randomize(const Region& region, MemoryKind kind);

  WorkspaceOptions options_;
  Device device_;
  Stream stream_;
  std::unique_ptr<Peer> peer_;
  std::size_t region_bytes_;
  std::size_t max_size_;
  std::uint64_t seed_ = 0;
  std::map<MemoryKind, Region> random_;
  std::map<MemoryKind, Region> scratch_;
};

}  // namespace memlane::bench::transfers
