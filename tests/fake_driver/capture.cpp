#include "fake_driver/capture.hpp"

#include <algorithm>
#include <utility>

namespace memlane::testing::fake {
namespace {

struct Captures {
  std::vector<std::shared_ptr<Capture>> under_way;
  std::vector<std::shared_ptr<Recording>> failed;
  std::uint64_t last_id = 0;
};

Captures& captures() {
  static auto* const instance = new Captures;
  return *instance;
}

/// Ruins every capture that `affects` is true of, and refuses the call if there was one.
template <typename Predicate>
void ruin_all(Predicate affects, CUresult result) {
  bool any = false;
  for (const auto& capture : captures().under_way) {
    if (affects(*capture)) any = capture->ruined = true;
  }
  require(!any, result);
}

bool bars(const Capture& capture, const Queue& queue) {
  return queue.kind == QueueKind::legacy &&
         std::ranges::any_of(capture.members, [&](const auto& member) {
           return &member->gpu == &queue.gpu && member->kind == QueueKind::blocking;
         });
}

bool is_joined(Capture& capture) {
  Progress& origin = capture.progress[capture.members.front()->id];
  return std::ranges::all_of(capture.members, [&](const auto& member) {
    return origin[member->id] == capture.progress[member->id][member->id];
  });
}

}  // namespace

void begin_capture(Queue& origin, CUstreamCaptureMode mode, CUgraph handle,
                   std::shared_ptr<Recording> graph) {
  origin.capture = std::make_shared<Capture>(Capture{.id = ++captures().last_id,
                                                     .mode = mode,
                                                     .thread = std::this_thread::get_id(),
                                                     .handle = handle,
                                                     .graph = std::move(graph),
                                                     .members = {origin.shared_from_this()},
                                                     .progress = {}});
  captures().under_way.push_back(origin.capture);
}

CUresult end_capture(const std::shared_ptr<Capture>& capture) {
  CUresult result = is_joined(*capture) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  if (capture->ruined) result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (result != CUDA_SUCCESS) captures().failed.push_back(capture->graph);
  capture->graph.reset();
  for (const auto& member : std::exchange(capture->members, {})) member->capture.reset();
  std::erase(captures().under_way, capture);
  return result;
}

void ruin(Capture& capture, CUresult result) {
  capture.ruined = true;
  throw Refusal{result};
}

void follow_in_capture(Queue& queue, const std::shared_ptr<Capture>& capture,
                       const Progress& point) {
  require(!capture->members.empty());
  require(!capture->ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  if (queue.kind == QueueKind::legacy) ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!queue.capture) {
    queue.capture = capture;
    capture->members.push_back(queue.shared_from_this());
  } else if (queue.capture != capture) {
    queue.capture->ruined = true;
    ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  Progress& mine = capture->progress[queue.id];
  for (const auto& [id, nodes] : point) mine[id] = std::max(mine[id], nodes);
}

void submit(Queue& queue, Work work) {
  check_usable(queue);
  if (!queue.capture) return push(queue, std::move(work));
  queue.capture->graph->nodes.push_back(std::move(work));
  ++queue.capture->progress[queue.id][queue.id];
}

bool is_barred_legacy(const Queue& queue) {
  return std::ranges::any_of(captures().under_way,
                             [&](const auto& capture) { return bars(*capture, queue); });
}

void check_usable(const Queue& queue) {
  require_healthy(queue.gpu);
  ruin_all([&](const Capture& capture) { return bars(capture, queue); },
           CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  require(!queue.capture || !queue.capture->ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void forbid_while_capturing(const Queue& queue) {
  check_usable(queue);
  if (queue.capture) ruin(*queue.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void forbid_while_capturing(const Gpu& gpu) {
  const auto is_created = [](ContextKind context) { return context == ContextKind::created; };
  const auto is_waited_for = [&](const auto& member) {
    return &member->gpu == &gpu && is_created(member->context) == is_created(this_thread().context);
  };
  ruin_all(
      [&](const Capture& capture) { return std::ranges::any_of(capture.members, is_waited_for); },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void check_no_race_with_capture(const Queue& queue) {
  constexpr std::chrono::microseconds kJustBegun{10};
  if (queue.capture && queue.capture->thread != std::this_thread::get_id() &&
      std::chrono::steady_clock::now() - queue.capture->began < kJustBegun) {
    record_violation(std::string(this_thread().function) + " raced another thread's capture");
  }
}

void check_unsafe_call() {
  const CUstreamCaptureMode mine = this_thread().capture_mode;
  if (mine == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  ruin_all(
      [&](const Capture& capture) {
        if (capture.thread == std::this_thread::get_id()) {
          return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        }
        return mine == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == mine;
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void drop_failed_graphs() { captures().failed.clear(); }

}  // namespace memlane::testing::fake
