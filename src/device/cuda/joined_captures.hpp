// The captures under way that memlane has joined, for the threads that may not ask the driver.
//
// To ask for a stream's capture crashes the driver if another thread ends that capture just then,
// and no lock keeps it from ending. So the first call in a capture brings an idle stream of
// memlane's into it. While that witness is capturing, which is safe to ask, it is the same capture.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "device/cuda/context.hpp"
#include "device/cuda/other_contexts.hpp"
#include "device/graph_capture.hpp"
#include "device/stream_id.hpp"

namespace memlane::detail::cuda {

/// Serves `Backend::join_capture` and `Backend::visit_capture` for one GPU. It is thread-safe.
class JoinedCaptures {
 public:
  JoinedCaptures(const Context& context, OtherContexts& others) noexcept
      : context_(context), others_(others) {}

  // `owner` is the stream's context. If the program has created it, the graph keeps it in use.
  [[nodiscard]] std::shared_ptr<GraphCapture> join(CUstream stream, CUcontext owner) {
    return enter(stream, owner, true).capture;
  }
  [[nodiscard]] CaptureVisit visit(CUstream stream, CUcontext owner);
  /// Asks only the witnesses.
  [[nodiscard]] CaptureVisit recall(CUstream stream);
  /// For `Backend::capture_id`.
  [[nodiscard]] std::uint64_t id_on(CUstream stream) const;

 private:
  using Created = OtherContexts::Created;

  /// It goes only with its context, and serves one capture after another. A created context has its
  /// own, since no context may be waited for while one of its streams is capturing.
  struct Witness {
    std::optional<Created> context;  ///< None for the primary one.
    CUstream stream = nullptr;
    std::weak_ptr<GraphCapture> capture;
    std::vector<StreamId> streams;  ///< Known to be in that capture, by handle.
    std::vector<std::thread::id> members;
  };

  /// Asks the driver.
  [[nodiscard]] CaptureVisit enter(CUstream stream, CUcontext owner, bool queues_work);
  // These need `mutex_`.
  /// Null once its capture has ended.
  [[nodiscard]] std::shared_ptr<GraphCapture> capture_of(Witness& witness) const;
  [[nodiscard]] bool is_gone(const Witness& witness) const noexcept;
  /// `context` is current, unless it is null for the primary one.
  [[nodiscard]] Witness& idle_witness(const Created* context);
  /// Has the stream's graph hold a new capture, and brings the witness in. The stream's context is
  /// current.
  [[nodiscard]] std::shared_ptr<GraphCapture> attach(Witness& witness, CUstream stream) const;

  const Context& context_;
  OtherContexts& others_;
  std::mutex mutex_;
  std::list<Witness> witnesses_;
};

}  // namespace memlane::detail::cuda
