#include "shim/captures.hpp"

#include <atomic>
#include <mutex>
#include <set>

#include "base/backoff.hpp"
#include "base/immortal.hpp"
#include "device/stream_id.hpp"
#include "shim/handover.hpp"
#include "shim/process.hpp"

namespace memlane::detail::shim {
namespace {

struct OpenCaptures {
  std::mutex mutex;
  std::multiset<StreamId> streams;  // By their handles, since to ask for an id ruins a capture.
};

OpenCaptures& open_captures() {
  static constinit Immortal<OpenCaptures> instance;
  return instance.get([] { return new OpenCaptures; });
}

// Each side counts itself in and then looks at the other, so at least one of them sees it.
constinit std::atomic<std::size_t> capture_count{0};
constinit std::atomic<std::size_t> context_waits{0};

void forget_capture(StreamId key) {
  OpenCaptures& open = open_captures();
  const std::lock_guard guard(open.mutex);
  if (const auto found = open.streams.find(key); found != open.streams.end()) {
    open.streams.erase(found);
    --capture_count;
  }
}

}  // namespace

bool is_any_capture_open() noexcept { return capture_count.load() != 0; }

bool wait_for_context() noexcept {
  ++context_waits;
  const bool has_waited = !is_any_capture_open() && calls().cuCtxSynchronize() == CUDA_SUCCESS;
  --context_waits;
  return has_waited;
}

CUresult note_begin_capture(CUstream stream, Untyped real, Word a, Word b, Word c, Word d, Word e,
                            Word f) {
  watch_forks();
  note_graph();
  const StreamId key = StreamId::of_handle(stream);
  {
    OpenCaptures& open = open_captures();
    const std::lock_guard guard(open.mutex);
    open.streams.insert(key);
    ++capture_count;
  }
  poll_until([] { return context_waits.load() == 0; });
  const CUresult result = real(a, b, c, d, e, f);
  if (result != CUDA_SUCCESS) forget_capture(key);
  return result;
}

CUresult note_end_capture(CUstream stream, Real<CUstream, CUgraph*> real, CUstream given,
                          CUgraph* graph) {
  const CUresult result = real(given, graph);
  // A capture that has failed ends too, but not from every thread.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  const bool has_ended =
      result == CUDA_SUCCESS || (calls().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
                                 status == CU_STREAM_CAPTURE_STATUS_NONE);
  if (has_ended && is_any_capture_open()) forget_capture(StreamId::of_handle(stream));
  return result;
}

}  // namespace memlane::detail::shim
