#include "transfer.hpp"

#include <algorithm>

#include <memlane/error.hpp>
#include <memlane/strided_view.hpp>

#include "arguments.hpp"
#include "errors.hpp"
#include "pins.hpp"
#include "waiting.hpp"

namespace memlane::python {
namespace {

/// Less than this, read and written together, takes too short a time for Ctrl-C to matter.
constexpr std::size_t kLongTransferBytes = std::size_t{128} << 20;

Unfinished<Task>& file_writes() {
  static auto* const tasks = new Unfinished<Task>;
  return *tasks;
}

/// Axes of one element are left out, since a `StridedView` has few.
StridedView strided(const MemoryView& memory, const Layout& layout) {
  std::vector<Axis> axes;
  for (std::size_t axis = 0; axis != layout.shape.size(); ++axis) {
    if (layout.shape[axis] != 1) axes.push_back({layout.shape[axis], layout.strides[axis]});
  }
  return {memory, layout.element_bytes, axes};
}

bool is_gpu_stream(const Stream& stream) { return stream.device().type() != DeviceType::cpu; }

/// A call that raises gives no handle, so its task must not touch the memory afterwards.
template <typename Step>
void stop_on_failure(TaskObject& started, Step step) {
  try {
    step();
  } catch (...) {
    started.stop.request_stop();
    wait_for_end(started.task);
    throw;
  }
}

}  // namespace

Transfer::Transfer(Call call, const Range& leader, nb::handle stream)
    : call_(call), names_stream_(!stream.is_none()) {
  const MemoryView memory = leader.view();
  stream_ = stream.is_none() ? memory.stream() : to_stream(stream, memory.device());
  stream_object_ = nb::cast(stream_);
}

MemoryView Transfer::reads(const Range& range) {
  MemoryView memory = range.view();
  if (!range.backing) return memory;
  operands_.push_back(range);
  bytes_ += range.size;
  if (!memory.is_device_accessible()) {
    const bool pinned = collect_pins(memory, pins_) || range.backing->traits().pinned;
    has_pageable_end_ |= !pinned;
  } else {
    has_gpu_end_ |= memory.kind() != MemoryKind::pinned;
  }
  return memory;
}

MemoryView Transfer::writes(const Range& range) {
  if (range.is_read_only()) {
    fail(PyExc_ValueError,
         std::string(call_.name) + ": the destination, " + range.describe() + ", is read-only");
  }
  return reads(range);
}

bool Transfer::needs_host_thread(File file) const {
  if (stream_.device().type() == DeviceType::cpu) return true;
  // What a graph can hold is for the library to say, and it holds no stop token.
  return (file != File::none || has_pageable_end_ || !has_gpu_end_) && !stream_.is_capturing();
}

bool Transfer::must_answer_signals(File file) const {
  return is_main_thread() && (file != File::none || has_backlog() ||
                              (bytes_ >= kLongTransferBytes && needs_host_thread(file)));
}

bool Transfer::touches_gpu_stream() const {
  return is_gpu_stream(stream_) || std::ranges::any_of(operands_, [](const Range& range) {
           return is_gpu_stream(range.backing->memory().stream());
         });
}

Task Transfer::call_library(const Operation& operation, bool blocks,
                            const TransferOptions& options) const {
  return in_name_of(call_.name, [&] {
    const Unlocked scope;
    return operation(blocks, options);
  });
}

TaskObject Transfer::start(const Operation& operation, bool stoppable, bool background) {
  TaskObject started{.task = {}, .operation = call_.name};
  if (stoppable) started.stop = std::stop_source();
  started.task = call_library(operation, false, {stream_, started.stop.get_token(), background});
  const Task& task = started.task;
  task.detach();
  stop_on_failure(started, [&] {
    if (!pins_.empty()) static_cast<void>(task.then([held = pins_] {}));
    for (const Range& range : operands_) {
      if (range.backing->is_operand()) {
        started.borrowed.push_back(range);
      } else {
        range.backing->add({task, stoppable});
      }
    }
    if (stoppable) add_to_backlog(stream_, [task] { return task.ready(); });
  });
  return started;
}

TaskObject Transfer::start_in_order(const Operation& operation, File file) {
  const bool waits_here = must_answer_signals(file);
  const bool stoppable = waits_here && needs_host_thread(file);
  TaskObject started = start(operation, stoppable, waits_here);
  const Task& task = started.task;
  if (stoppable) {
    stop_on_failure(started, [&] { wait_for_end(task); });
    return started;
  }

  std::vector<Stream> followers;
  if (waits_here) {
    // It may be behind a background task, and then a thread has it until it ends.
    wait_until([&] { return task.ready() || task.status() != TaskStatus::pending; });
    followers.push_back(stream_);
  }
  for (const Range& range : operands_) {
    if (names_stream_) break;
    const Stream theirs = range.backing->memory().stream();
    if (theirs != stream_ && is_gpu_stream(theirs) && std::ranges::count(followers, theirs) == 0) {
      followers.push_back(theirs);
    }
  }
  if (followers.empty() || task.ready()) return started;
  try {
    const Unlocked scope;
    for (const Stream& follower : followers) follower.wait(task);
  } catch (const std::exception&) {
    if (!task.ready()) throw;  // A task's own failure is for whoever waits for it.
  }
  return started;
}

void Transfer::run_to_end(const Operation& operation, File file) {
  if (file == File::none && !must_answer_signals(file)) {
    call_library(operation, true, {stream_});
    return;
  }
  TaskObject running = start(operation, true, true);
  stop_on_failure(running, [&] { wait_for_end(running.task); });
  in_name_of(call_.name, [&] { running.task.wait(); });
}

nb::object Transfer::run(const Operation& operation, File file) {
  if (call_.blocks) {
    run_to_end(operation, file);
    return nb::none();
  }
  TaskObject started = call_.background || !touches_gpu_stream()
                           ? start(operation, needs_host_thread(file), true)
                           : start_in_order(operation, file);
  if (file == File::written) stop_on_failure(started, [&] { file_writes().add(started.task); });
  return nb::cast(std::move(started));
}

nb::object Transfer::copy(const Range& to, const Range& from) {
  if (to.size != from.size) {
    fail(PyExc_ValueError, std::string(call_.name) + ": the source, " + from.describe() +
                               ", and the destination, " + to.describe() + ", differ in size");
  }
  const MemoryView destination = writes(to);
  const MemoryView source = reads(from);
  return run([&](bool blocks, const TransferOptions& options) {
    if (!blocks) return source.copy_into_async(destination, options);
    source.copy_into(destination, options);
    return Task();
  });
}

nb::object Transfer::copy(const Array& to, const Array& from) {
  const std::string name = call_.name;
  if (to.type != from.type) {
    fail(PyExc_TypeError, name + ": the source holds " + to_string(from.type) +
                              ", and the destination " + to_string(to.type));
  }
  if (to.layout.shape != from.layout.shape) {
    fail(PyExc_ValueError,
         name + ": the source has shape " + nb::repr(to_tuple(from.layout.shape)).c_str() +
             ", and the destination " + nb::repr(to_tuple(to.layout.shape)).c_str());
  }
  if (to.layout.is_packed() && from.layout.is_packed()) return copy(to.range, from.range);
  const StridedView destination = strided(writes(to.range), to.layout);
  const StridedView source = strided(reads(from.range), from.layout);
  return run([&](bool blocks, const TransferOptions& options) {
    if (!blocks) return destination.copy_from_async(source, options);
    destination.copy_from(source, options);
    return Task();
  });
}

Array duplicate(const char* operation, const Array& array, const Device& device,
                BufferOptions options) {
  // Refused before allocating, because a capture would keep the new memory for its graph.
  if (array.range.view().stream().is_capturing()) {
    throw CaptureError(std::string(operation) + ": the stream of " + array.range.describe() +
                       " is being captured into a graph");
  }
  Layout layout = Layout::packed(array.layout.element_bytes, array.layout.shape);
  const Range memory(Backing::allocate(layout.size_bytes(), device, std::move(options)));
  Array result{memory, array.type, std::move(layout)};
  Transfer({operation, true}, array.range, nb::none()).copy(result, array);
  return result;
}

void finish_file_writes() {
  for (const Task& task : file_writes().list()) wait_for_end(task);
  // The lists let go of what has ended, so that a failure that no one saw is reported.
  static_cast<void>(file_writes().any());
  static_cast<void>(has_backlog());
}

}  // namespace memlane::python
