// Makes a pass's calls on an allocator.
#pragma once

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <memlane/stream.hpp>

#include "replay/allocators/allocator.hpp"
#include "replay/trace/passes.hpp"

namespace memlane::bench {

/// A replay that went wrong. The message names the trace, the pass and the event.
class ReplayFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class ReplayOutOfMemory : public ReplayFailure {
 public:
  using ReplayFailure::ReplayFailure;
};

/// "gnn_minibatch, pass 2, event 12 (line 13, alloc)".
[[nodiscard]] std::string locate(const Trace& trace, unsigned pass, std::size_t step);

[[nodiscard]] std::vector<Stream> make_streams(const Device& device, std::size_t count);
void synchronize(std::span<const Stream> streams);

/// Holds the live blocks of a pass.
class Replayer {
 public:
  explicit Replayer(const Trace& trace) : trace_(&trace), blocks_(trace.slots) {}

  /// Runs the steps from `begin` up to `end`; those before `begin` have been run. Throws
  /// `ReplayFailure`; if memory ran out, it first frees the live blocks.
  void run(Allocator& allocator, const Pass& pass, std::size_t begin, std::size_t end);

  [[nodiscard]] void* block(const Step& step) const noexcept { return blocks_[step.slot]; }

  /// Frees what the steps in `done` have left live.
  void free_live_blocks(Allocator& allocator, std::span<const Step> done);

 private:
  const Trace* trace_;
  std::vector<void*> blocks_;
};

}  // namespace memlane::bench
