// Everything that decides when an operation may run.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <memlane/pool.hpp>
#include <memlane/task.hpp>

#include "device/gpu.hpp"
#include "transfer/task_log.hpp"

namespace memlane::detail {

/// One buffer's part in an operation. The buffer outlives the call that is given this.
struct Use {
  std::uint64_t handovers;  ///< Read before `stream`.
  Stream stream;
  TaskLog* tasks;
  std::uint64_t tasks_before;
  Reach reach;
  /// Null for someone else's memory.
  const Pool* pool;
  const void* block;
  /// Whether that has an owner, which must be held until the operation ends.
  bool has_owner;
  bool is_callers_host_memory;
};

struct Request {
  /// The public call, as a literal.
  const char* name;
  /// With no stream in `options`, the operation runs on that of the first.
  std::span<const Use> uses;
  const TransferOptions& options;
  /// Whether dropping its task must wait, whatever the buffers: it touches a bare pointer of the
  /// caller's, or writes a file, which the process's exit would cut short.
  bool must_be_kept = false;
};

/// The distinct streams that a request follows, each of a usable device that is known.
class Streams {
 public:
  /// `gpu` is the one that runs the operation, if any.
  Streams(Gpu* gpu, const Request& request);

  /// The one that the operation is on.
  [[nodiscard]] const Stream& own() const noexcept { return own_; }
  [[nodiscard]] const std::vector<const Stream*>& others() const noexcept { return others_; }
  [[nodiscard]] bool any_on_gpu() const noexcept;

  template <typename Visit>
  void for_each(Visit visit) const {
    visit(own_);
    for (const Stream* other : others_) visit(*other);
  }

 private:
  Stream own_;
  std::vector<const Stream*> others_;
};

/// `stream` with its device known. A bare handle of a default stream means that of `device`.
[[nodiscard]] Stream resolve_stream(const Stream& stream, const Device& device);

/// Throws unless the host may wait for `stream`: its device is usable and it is not being
/// captured. `stream` is not a bare handle.
void require_waitable(const Stream& stream);

}  // namespace memlane::detail
