#include "transfer/blocking.hpp"

#include "base/profiler_range.hpp"
#include "device/access.hpp"
#include "device/host_lane.hpp"

namespace memlane::detail {

void finish_stream(const Stream& stream) {
  Backend& backend = *Access::backend(stream);
  join_host_lane(backend, stream.native());
  backend.synchronize(stream.native());
}

void finish_work_before(const Use& use) {
  require_waitable(use.stream);
  finish_conflicting_tasks({&use, 1});
  finish_stream(use.stream);
}

void finish_conflicting_tasks(std::span<const Use> uses) {
  TaskList tasks;
  for (const Use& use : uses) use.tasks->conflicts(use.reach, {}, tasks);
  for (const auto& task : tasks) task->wait();
}

// The caller is about to block anyway, so the host waits for everything but the stream that takes
// the operation: that is cheaper than an event, and works between any two devices.
void perform(Operation& operation, const Request& request) {
  const ProfilerRange range(*request.name != 0 ? request.name : "transfer", operation.size());
  const Streams streams(operation.gpu(), request);
  const Stream* runner = nullptr;
  streams.for_each([&](const Stream& stream) {
    require_waitable(stream);
    const bool takes_it =
        operation.route() < Route::staged && operation.fits(*Access::backend(stream));
    if (runner == nullptr && takes_it) runner = &stream;
  });
  operation.accept();

  finish_conflicting_tasks(request.uses);
  streams.for_each([&](const Stream& stream) {
    if (&stream == runner) {
      join_host_lane(*Access::backend(stream), stream.native());
    } else {
      finish_stream(stream);
    }
  });

  if (runner != nullptr) return operation.run_on(*runner);
  operation.run({});
}

}  // namespace memlane::detail
