#include "kit/graph.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "device/access.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

using detail::cuda::CallScope;
using detail::cuda::CurrentScope;

/// Time for a real driver to run the destructors that it had queued beside the witnesses'.
constexpr std::chrono::milliseconds kStragglerAllowance{5};

CUstreamCaptureMode native_mode(CaptureMode mode) {
  if (mode == CaptureMode::global) return CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode == CaptureMode::relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED
                                      : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
}

}  // namespace

struct Graph::State {
  explicit State(const Stream& origin)
      : device(origin.device()), context(context_of(device)), capturing(origin) {}

  /// Gives the graph a witness to hold. One goes in first and one last, so that whichever way the
  /// driver goes through its user objects, the others are dropped before both witnesses are.
  void add_witness() {
    detail::Backend& backend = detail::Access::backend(device);
    if (backend.capture_status(capturing.native()) != detail::CaptureStatus::active) return;
    // It goes round the library, which is to learn of a capture only from the test's own calls.
    using Held = std::shared_ptr<int>;
    const RawDriver& driver = raw_driver();
    const detail::cuda::CallScope scope(context);
    auto* held = new Held(std::make_shared<int>());
    witnesses.emplace_back(*held);
    const CUhostFn drop = [](void* pointer) { delete static_cast<Held*>(pointer); };
    CUuserObject object = nullptr;
    CUstreamCaptureStatus status{};
    CUgraph recorded = nullptr;
    context.check(
        driver.cuUserObjectCreate(&object, held, drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "cuUserObjectCreate");
    context.check(driver.cuStreamGetCaptureInfo(capturing.native(), &status, nullptr, &recorded,
                                                nullptr, nullptr),
                  "cuStreamGetCaptureInfo");
    context.check(driver.cuGraphRetainUserObject(recorded, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
                  "cuGraphRetainUserObject");
  }

  void await_witnesses() {
    if (witnesses.empty()) return;
    // The driver lets go of a failed capture's objects only when a stream is next waited for.
    const Stream idle(device);
    EXPECT_TRUE(eventually([&] {
      idle.synchronize();
      std::erase_if(witnesses, [](const auto& witness) { return witness.expired(); });
      return witnesses.empty();
    })) << "the driver kept the user objects of a destroyed graph";
    witnesses.clear();
    if (!on_fake_driver()) std::this_thread::sleep_for(kStragglerAllowance);
  }

  Device device;
  const detail::cuda::Context& context;
  Stream capturing;  ///< Names no stream once the capture has ended.
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  std::vector<Event> launches;
  std::vector<std::weak_ptr<const void>> witnesses;
};

Graph::Graph(const Stream& stream, CaptureMode mode) : state_(std::make_unique<State>(stream)) {
  const CurrentScope current(state_->context);
  state_->context.check(raw_driver().cuStreamBeginCapture(stream.native(), native_mode(mode)),
                        "cuStreamBeginCapture");
  state_->add_witness();
}

Graph::~Graph() {
  try {
    destroy();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "a graph could not be destroyed: " << error.what();
  }
}

bool Graph::end() {
  const CurrentScope current(state_->context);
  state_->add_witness();
  const Stream stream = std::move(state_->capturing);
  return raw_driver().cuStreamEndCapture(stream.native(), &state_->graph) == CUDA_SUCCESS;
}

void Graph::ruin() {
  const CurrentScope current(state_->context);
  state_->add_witness();
  EXPECT_NE(raw_driver().cuStreamQuery(state_->capturing.native()), CUDA_SUCCESS);
}

void Graph::launch(const Stream& stream) {
  const detail::cuda::Context& context = state_->context;
  const CallScope scope(context);
  if (state_->executable == nullptr) {
    context.check(raw_driver().cuGraphInstantiateWithFlags(&state_->executable, state_->graph, 0),
                  "cuGraphInstantiateWithFlags");
  }
  context.check(raw_driver().cuGraphLaunch(state_->executable, stream.native()), "cuGraphLaunch");
  state_->launches.push_back(stream.record());
}

void Graph::destroy_without_waiting() {
  if (state_->capturing) static_cast<void>(end());
  const CallScope scope(state_->context);
  if (CUgraphExec executable = std::exchange(state_->executable, nullptr)) {
    state_->context.check(raw_driver().cuGraphExecDestroy(executable), "cuGraphExecDestroy");
  }
  if (CUgraph graph = std::exchange(state_->graph, nullptr)) {
    state_->context.check(raw_driver().cuGraphDestroy(graph), "cuGraphDestroy");
  }
}

void Graph::destroy() {
  for (const Event& launch : std::exchange(state_->launches, {})) launch.synchronize();
  destroy_without_waiting();
  state_->await_witnesses();
}

}  // namespace memlane::testing
