// A bounded set of threads for the library's own CPU streams, of which there may be one for every
// stream of the program's. Their work mostly waits for its turn, and that takes no thread.
#pragma once

#include <functional>

#include <memlane/stream.hpp>

namespace memlane::detail {

/// Neither function throws or waits for other work.
struct PolledWork {
  /// Polled until it is true, once the earlier work on the stream has ended.
  std::function<bool()> is_due;
  std::function<void()> run;
};

/// `stream` is a CPU stream that `Stream(device)` made, and that gets all its work this way.
void enqueue_on_shared_workers(const Stream& stream, PolledWork work);

}  // namespace memlane::detail
