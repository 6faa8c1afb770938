// Beginning and ending a capture, graphs, and the user objects that they hold.
#include "fake_driver/call.hpp"
#include "fake_driver/capture.hpp"
#include "fake_driver/handle_table.hpp"
#include "fake_driver/streams.hpp"

namespace memlane::testing::fake {
namespace {

/// The references that a user object's creator holds. The handle dies with the last of them.
using References = std::vector<std::shared_ptr<const void>>;

struct GraphTables {
  HandleTable<CUgraph, Recording> graphs;
  HandleTable<CUgraphExec, Recording> executables;
  HandleTable<CUuserObject, References> user_objects;
};

GraphTables& graph_tables() {
  static auto* const instance = new GraphTables;
  return *instance;
}

void begin(CUstream stream, CUstreamCaptureMode mode) {
  const auto queue = queue_of(stream);
  while (queue->gpu.lock_holds != 0 && queue->context == ContextKind::primary) {
    core().mutex.unlock();
    std::this_thread::yield();
    core().mutex.lock();
  }
  require(queue->kind != QueueKind::legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!queue->capture, CUDA_ERROR_ILLEGAL_STATE);
  const auto graph = std::make_shared<Recording>();
  begin_capture(*queue, mode, graph_tables().graphs.add(graph), graph);
}

CUresult end(CUstream stream, CUgraph* graph) {
  const auto queue = queue_of(stream);
  const std::shared_ptr<Capture> capture = queue->capture;
  *graph = nullptr;
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  if (capture->members.front() != queue) ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      capture->thread != std::this_thread::get_id()) {
    ruin(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  const CUresult result = end_capture(capture);
  if (result == CUDA_SUCCESS) {
    *graph = capture->handle;
  } else {
    graph_tables().graphs.remove(capture->handle);
  }
  return result;
}

void get_capture_info(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                      CUgraph* graph, const CUgraphNode** dependencies, std::size_t* count) {
  require(dependencies == nullptr && count == nullptr, CUDA_ERROR_NOT_SUPPORTED);
  const auto queue = queue_of(stream);
  require(!is_barred_legacy(*queue), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (id != nullptr) check_no_race_with_capture(*queue);
  const Capture* capture = queue->capture.get();
  const bool active = capture != nullptr && !capture->ruined;
  *status = active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  if (capture == nullptr) *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (id != nullptr) *id = active ? capture->id : 0;
  if (graph != nullptr) *graph = active ? capture->handle : nullptr;
}

void is_capturing(CUstream stream, CUstreamCaptureStatus* status) {
  get_capture_info(stream, status, nullptr, nullptr, nullptr, nullptr);
}

/// Only the clearing of a stream's dependencies.
void update_dependencies(CUstream stream, CUgraphNode* nodes, std::size_t count, unsigned flags) {
  require(nodes == nullptr && count == 0 && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES,
          CUDA_ERROR_NOT_SUPPORTED);
  const auto queue = queue_of(stream);
  require(queue->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  check_usable(*queue);
  queue->capture->progress.erase(queue->id);
}

void instantiate(CUgraphExec* executable, CUgraph graph,
                 unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  *executable =
      graph_tables().executables.add(std::make_shared<Recording>(*graph_tables().graphs.at(graph)));
}

void launch(CUgraphExec executable, CUstream stream) {
  const auto queue = queue_of(stream);
  const auto recording = graph_tables().executables.at(executable);
  forbid_while_capturing(*queue);
  for (const Work& node : recording->nodes) push(*queue, node);
  push(*queue, {.keeps_alive = recording});
}

void destroy_graph(CUgraph graph) { graph_tables().graphs.remove(graph); }

void destroy_executable(CUgraphExec executable) { graph_tables().executables.remove(executable); }

void create_user_object(CUuserObject* object, void* pointer, CUhostFn destroy, unsigned count,
                        unsigned flags) {
  require(count > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  const std::shared_ptr<const void> reference(pointer, [destroy](void* held) {
    core().due_callbacks.emplace_back([destroy, held] { destroy(held); });
  });
  *object = graph_tables().user_objects.add(std::make_shared<References>(count, reference));
}

void release_user_object(CUuserObject object, unsigned count) {
  const auto references = graph_tables().user_objects.at(object);
  require(count > 0 && count <= references->size());
  references->resize(references->size() - count);
  if (references->empty()) graph_tables().user_objects.remove(object);
}

void retain_user_object(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
  graph_tables().graphs.at(graph)->user_objects.push_back(
      graph_tables().user_objects.at(object)->front());
  if ((flags & CU_GRAPH_USER_OBJECT_MOVE) != 0) release_user_object(object, count);
}

}  // namespace

Functions graph_functions() {
  return {MEMLANE_OFFER(cuStreamBeginCapture, 10010, begin),
          MEMLANE_OFFER(cuStreamEndCapture, 10000, end),
          MEMLANE_OFFER(cuStreamIsCapturing, 10000, is_capturing),
          MEMLANE_OFFER(cuStreamGetCaptureInfo, 11030, get_capture_info),
          MEMLANE_OFFER(cuStreamUpdateCaptureDependencies, 11030, update_dependencies),
          MEMLANE_OFFER(cuGraphInstantiateWithFlags, 11040, instantiate),
          MEMLANE_OFFER(cuGraphLaunch, 10000, launch),
          MEMLANE_OFFER(cuGraphDestroy, 10000, destroy_graph),
          MEMLANE_OFFER(cuGraphExecDestroy, 10000, destroy_executable),
          MEMLANE_OFFER(cuUserObjectCreate, 11030, create_user_object),
          MEMLANE_OFFER(cuUserObjectRelease, 11030, release_user_object),
          MEMLANE_OFFER(cuGraphRetainUserObject, 11030, retain_user_object)};
}

}  // namespace memlane::testing::fake
