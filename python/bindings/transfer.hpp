// Runs copies and fills for Python: without the GIL, open to Ctrl-C, and holding what they touch.
#pragma once

#include <functional>
#include <vector>

#include "foreign.hpp"
#include "objects.hpp"

namespace memlane::python {

/// A public call: one of a blocking and asynchronous pair.
struct Call {
  const char* name;
  bool blocks;
  bool background = false;
};

/// Binds `name` and its twin `async_name` to a `Function` whose first parameter is the `Call`.
template <typename Scope, typename... Parameters, typename... Extra>
void def_pair(Scope& scope, const char* name, const char* async_name,
              nb::object (*function)(Call, Parameters...), const Extra&... extra) {
  scope.def(
      name,
      [name, function](Parameters... given) {
        return function({name, true}, given...);
      },
      extra...);
  scope.def(
      async_name,
      [async_name, function](Parameters... given, bool background) {
        return function({async_name, false, background}, given...);
      },
      extra..., nb::arg("background") = false);
}

class Transfer {
 public:
  /// Runs without the GIL. It makes the blocking call, or else starts a task. One that uses a
  /// file is only ever asked for a task.
  using Operation = std::function<Task(bool blocks, const TransferOptions& options)>;
  enum class File { none, read, written };

  /// It runs on `stream`, or if that is None on the stream of `leader`.
  Transfer(Call call, const Range& leader, nb::handle stream);

  /// For reading an operand that may be another library's.
  [[nodiscard]] Purpose purpose() const { return {stream_object_, true}; }

  /// Each names an operand. A destination that is read-only is a ValueError.
  MemoryView reads(const Range& range);
  MemoryView writes(const Range& range);

  /// These give None for a blocking call, and else the task.
  nb::object run(const Operation& operation, File file = File::none);
  nb::object copy(const Range& to, const Range& from);
  nb::object copy(const Array& to, const Array& from);

 private:
  /// Whether a host thread would do the work anyway, so that being able to stop it costs nothing.
  [[nodiscard]] bool needs_host_thread(File file) const;
  /// Lets go of the GIL, and raises errors in the name of the Python call.
  Task call_library(const Operation& operation, bool blocks, const TransferOptions& options) const;
  /// Whether to wait here, where Ctrl-C is answered, rather than inside the library.
  [[nodiscard]] bool must_answer_signals(File file) const;
  [[nodiscard]] bool touches_gpu_stream() const;
  [[nodiscard]] TaskObject start(const Operation& operation, bool stoppable, bool background);
  /// Gives a task that later work on its GPU streams follows.
  [[nodiscard]] TaskObject start_in_order(const Operation& operation, File file);
  void run_to_end(const Operation& operation, File file);

  Call call_;
  bool names_stream_;
  Stream stream_;
  nb::object stream_object_;
  std::vector<Range> operands_;
  std::vector<std::shared_ptr<const void>> pins_;
  std::size_t bytes_ = 0;
  bool has_pageable_end_ = false;
  bool has_gpu_end_ = false;
};

/// A copy with no gaps, in new memory.
[[nodiscard]] Array duplicate(const char* operation, const Array& array, const Device& device,
                              BufferOptions options);

/// Waits for the tasks that write files, which would otherwise be cut short by exit.
void finish_file_writes();

}  // namespace memlane::python
