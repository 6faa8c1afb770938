#include "device/cuda/joined_captures.hpp"

#include <algorithm>
#include <chrono>

#include "base/at_scope_end.hpp"
#include "device/cuda/lasts.hpp"

namespace memlane::detail::cuda {
namespace {

/// Most captures are over by then. One that is not may well be waiting for this very call.
constexpr std::chrono::microseconds kLongestWait{20'000};
/// For a thread whose last wait was in vain, as those of a thread that captures always are.
constexpr std::chrono::microseconds kShortWait{200};

struct CaptureInfo {
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
};

/// A default stream is the current context's.
CaptureInfo capture_info(const Context& context, CUstream stream) {
  CUstreamCaptureStatus status{};
  CaptureInfo info;
  context.check(context.driver().cuStreamGetCaptureInfo(stream, &status, &info.id, &info.graph,
                                                        nullptr, nullptr),
                "cuStreamGetCaptureInfo");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    throw CaptureError("the stream's graph capture ended while the stream was in use");
  }
  return info;
}

template <typename T>
bool has(const std::vector<T>& all, const T& one) {
  return std::ranges::find(all, one) != all.end();
}

}  // namespace

std::uint64_t JoinedCaptures::id_on(CUstream stream) const {
  const CurrentScope current(context_, stream);
  return capture_info(context_, stream).id;
}

CaptureVisit JoinedCaptures::visit(CUstream stream, CUcontext owner) {
  static constinit thread_local bool has_waited_in_vain = false;
  const bool is_own = stream == CU_STREAM_PER_THREAD;  // No other thread can name it.
  if (!is_own) {
    CaptureVisit known = recall(stream);
    if (known.capture) return known;
    // Nothing tells a capturing thread from any other, but that its capture does not end.
    const auto is_unknown = [&] {
      return !(known = recall(stream)).capture && is_capturing(context_, stream);
    };
    has_waited_in_vain = lasts(
        has_waited_in_vain ? kShortWait : kLongestWait, [] { std::this_thread::yield(); },
        is_unknown);
    if (!has_waited_in_vain) return known;
  }
  try {
    return enter(stream, owner, is_own);
  } catch (const CaptureError&) {
    return {};
  } catch (const DeviceError&) {
    if (is_capturing(context_, stream)) throw;
    return {};
  }
}

CaptureVisit JoinedCaptures::recall(CUstream stream) {
  const StreamId handle = StreamId::of_handle(stream);
  const std::lock_guard guard(mutex_);
  for (Witness& witness : witnesses_) {
    if (!has(witness.streams, handle)) continue;
    if (std::shared_ptr<GraphCapture> capture = capture_of(witness)) {
      return {std::move(capture), has(witness.members, std::this_thread::get_id())};
    }
  }
  return {};
}

CaptureVisit JoinedCaptures::enter(CUstream stream, CUcontext owner, bool queues_work) {
  const CurrentScope its_own(context_, owner);
  const auto created = owner != context_.handle() ? others_.use_current() : nullptr;
  const std::lock_guard guard(mutex_);
  const std::uint64_t id = capture_info(context_, stream).id;
  const auto known = std::ranges::find_if(witnesses_, [&](const Witness& each) {
    const std::shared_ptr<GraphCapture> capture = each.capture.lock();
    return capture && capture->id == id;
  });
  Witness& witness = known != witnesses_.end() ? *known : idle_witness(created.get());
  std::shared_ptr<GraphCapture> capture = witness.capture.lock();
  if (!capture) {
    capture = attach(witness, stream);
    if (created) capture->retain(created);
  }
  const StreamId handle = StreamId::of_handle(stream);
  // The handle may have been that of a stream in another capture.
  for (Witness& each : witnesses_) std::erase(each.streams, handle);
  witness.streams.push_back(handle);
  const bool was_member = has(witness.members, std::this_thread::get_id());
  if (queues_work && !was_member) witness.members.push_back(std::this_thread::get_id());
  return {std::move(capture), queues_work || was_member};
}

std::shared_ptr<GraphCapture> JoinedCaptures::capture_of(Witness& witness) const {
  std::shared_ptr<GraphCapture> capture = witness.capture.lock();
  if (capture && !is_gone(witness) && is_capturing(context_, witness.stream)) return capture;
  witness.capture.reset();
  return nullptr;
}

bool JoinedCaptures::is_gone(const Witness& witness) const noexcept {
  return witness.context && others_.is_destroyed(*witness.context);
}

JoinedCaptures::Witness& JoinedCaptures::idle_witness(const Created* context) {
  if (context != nullptr) witnesses_.remove_if([&](const Witness& each) { return is_gone(each); });
  const auto idle = std::ranges::find_if(witnesses_, [&](const Witness& each) {
    const bool is_its_own =
        each.context ? context != nullptr && each.context->id == context->id : context == nullptr;
    return is_its_own && (each.stream == nullptr || !is_capturing(context_, each.stream));
  });
  Witness& witness = idle != witnesses_.end() ? *idle : witnesses_.emplace_back();
  witness = {std::nullopt, witness.stream, {}, {}, {}};
  if (context != nullptr) witness.context = *context;
  if (witness.stream == nullptr) {
    const RelaxedScope relaxed(context_);
    const CurrentScope primary(context_, context == nullptr ? context_.handle() : nullptr);
    context_.check(context_.driver().cuStreamCreate(&witness.stream, CU_STREAM_NON_BLOCKING),
                   "cuStreamCreate");
  }
  return witness;
}

std::shared_ptr<GraphCapture> JoinedCaptures::attach(Witness& witness, CUstream stream) const {
  using Held = std::shared_ptr<GraphCapture>;
  const Driver& driver = context_.driver();
  const RelaxedScope relaxed(context_);
  CUevent event = nullptr;
  context_.check(driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
  const AtScopeEnd destroy([&] { driver.cuEventDestroy(event); });
  auto capture = std::make_shared<GraphCapture>();
  auto held = std::make_unique<Held>(capture);
  CUuserObject object = nullptr;
  const CUhostFn drop = [](void* pointer) { delete static_cast<Held*>(pointer); };
  context_.check(
      driver.cuUserObjectCreate(&object, held.get(), drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
      "cuUserObjectCreate");
  static_cast<void>(held.release());
  const AtScopeEnd release([&] { driver.cuUserObjectRelease(object, 1); });
  // Nothing comes between these two calls, as the graph lives only while the capture does.
  const CaptureInfo info = capture_info(context_, stream);
  context_.check(driver.cuGraphRetainUserObject(info.graph, object, 1, 0),
                 "cuGraphRetainUserObject");
  capture->id = info.id;
  context_.check(driver.cuEventRecord(event, stream), "cuEventRecord");
  context_.check(driver.cuStreamWaitEvent(witness.stream, event, 0), "cuStreamWaitEvent");
  witness.capture = capture;
  // With no node behind it, a stream need not be joined back.
  context_.check(driver.cuStreamUpdateCaptureDependencies(witness.stream, nullptr, 0,
                                                          CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                 "cuStreamUpdateCaptureDependencies");
  return capture;
}

}  // namespace memlane::detail::cuda
