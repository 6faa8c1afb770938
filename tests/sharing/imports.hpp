// Imports that go through the socket although the exporter is this process. What needs real
// processes is in tests/python/sharing.
#pragma once

#include <filesystem>
#include <string>

#include <memlane/memlane.hpp>

#include "device/cpu/cpu_backend.hpp"
#include "kit/rig.hpp"
#include "sharing/importer.hpp"
#include "transfer/fault_checks.hpp"

namespace memlane::testing {

namespace sharing = detail::sharing;

inline MemoryView through_socket(const std::string& handle, const Stream& stream = {}) {
  return sharing::import_remote(sharing::decode(handle), stream);
}

inline ::testing::AssertionResult is_all(const MemoryView& view, std::uint8_t value) {
  return holds(view.stream(), view.data(), value, view.size_bytes());
}

inline std::size_t open_sockets() {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_since;
    count += entry.is_socket(closed_since) ? 1 : 0;
  }
  return count;
}

/// Other threads let go of exports, and later tests count the driver's objects and reuse addresses.
/// The exporter closes a connection last, after it has dropped all that this held.
class ExportsEnd {
 public:
  ExportsEnd() {
    const Pool pool(Device::cpu(), {.kind = MemoryKind::shared});
    revoke_export(export_memory(DeviceMemory(0, Device::cpu(), {.pool = pool})));
    sockets_ = open_sockets();
  }

  void await() const {
    detail::finish_cpu_streams();
    EXPECT_TRUE(eventually([&] { return open_sockets() == sockets_; }));
  }

 private:
  std::size_t sockets_;
};

}  // namespace memlane::testing
