// Recording what all the process's pools do, for `memlane report` and `memlane replay`.
#pragma once

#include <cstddef>
#include <filesystem>

#include <memlane/export.hpp>

namespace memlane {

struct RecordingOptions {
  /// Above zero, only about this many bytes of the latest events are kept, in memory. They are
  /// written when a request runs out of memory, or else at the end. An event takes about ten.
  std::size_t ring_bytes = 0;
};

/// Replaces the file, and starts it with the blocks that are live. A forked child does not record.
/// Throws `FileError`, or `std::logic_error` if a recording is under way.
MEMLANE_API void start_recording(const std::filesystem::path& path,
                                 const RecordingOptions& options = {});

/// Completes the file, as the process's exit does too. It does nothing if there is no recording.
/// Throws `FileError` if a write failed, which cut the recording short.
MEMLANE_API void stop_recording();

/// Whether later allocations note their call stack, which takes microseconds. It overrides
/// `MEMLANE_CALL_SITES`; off by default.
MEMLANE_API void set_call_sites(bool is_on);

}  // namespace memlane
