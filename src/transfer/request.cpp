#include "transfer/request.hpp"

#include <algorithm>

#include <memlane/error.hpp>

#include "device/access.hpp"

namespace memlane::detail {
namespace {

/// The device whose default stream a null handle means: a GPU, if the operation has to do with one.
Device nearest_device(Gpu* gpu, std::span<const Use> uses) {
  if (gpu != nullptr) return Access::device(*gpu);
  for (const Use& use : uses) {
    Backend& backend = *Access::backend(use.stream);
    if (backend.type() == DeviceType::cuda) return Access::device(backend);
  }
  return Device::cpu();
}

Stream own_stream(Gpu* gpu, const Request& request) {
  if (const Stream& asked = request.options.stream) {
    return resolve_stream(asked, nearest_device(gpu, request.uses));
  }
  return request.uses.empty() ? Device::cpu().default_stream() : request.uses.front().stream;
}

}  // namespace

Streams::Streams(Gpu* gpu, const Request& request) : own_(own_stream(gpu, request)) {
  for (const Use& use : request.uses) {
    const auto is_same = [&](const Stream* other) { return *other == use.stream; };
    if (!is_same(&own_) && std::none_of(others_.begin(), others_.end(), is_same)) {
      others_.push_back(&use.stream);
    }
  }
  for_each([](const Stream& stream) { Access::backend(stream)->require_usable("transfer"); });
}

bool Streams::any_on_gpu() const noexcept {
  bool found = false;
  for_each([&](const Stream& stream) { found |= Gpu::of(*Access::backend(stream)) != nullptr; });
  return found;
}

Stream resolve_stream(const Stream& stream, const Device& device) {
  if (Access::backend(stream) != nullptr) return stream;
  NativeStream handle = stream.native();
  return Stream::borrow(is_default_handle(handle) ? device : stream.device(), handle);
}

void require_waitable(const Stream& stream) {
  const Backend& backend = *Access::backend(stream);
  backend.require_usable("transfer");
  if (backend.capture_status(stream.native()) != CaptureStatus::none) {
    throw CaptureError("it would have to wait for a stream on " + backend.name() +
                       " that is being captured into a graph");
  }
}

}  // namespace memlane::detail
