#include "trace/read.hpp"

#include <array>
#include <utility>

#include "recording/format.hpp"
#include "trace/formats/formats.hpp"

namespace memlane::trace {
namespace {

void refuse_other_packaging(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, const char*>, 5> kMarks = {
      {{"PK\x03\x04",
        "a zip archive, as from torch.save or a spreadsheet; extract the trace, or "
        "save it with pickle.dump or as CSV"},
       {"\x1F\x8B", "gzipped twice; decompress it once"},
       {"\xFD\x37zXZ", "compressed with xz; decompress it, or use gzip"},
       {"\x28\xB5\x2F\xFD", "compressed with zstd; decompress it, or use gzip"},
       {"BZh91AY", "compressed with bzip2; decompress it, or use gzip"}}};
  for (const auto& [mark, cause] : kMarks) {
    if (start.starts_with(mark)) throw Flaw(std::string("the file is ") + cause);
  }
}

}  // namespace

Trace read_trace(ByteSource& source, const std::string& file) {
  // Without the line ends that follow it, so that a copy as text is told apart from other files.
  constexpr std::string_view kRecordingMark = detail::recording::kMagic.substr(0, 8);
  Trace trace;
  trace.file = file;
  Input input(source);
  try {
    const std::string_view start = input.peek(kRecordingMark.size());
    if (start.starts_with(kRecordingMark)) {
      read_recording(input, trace);
    } else if (start.size() > 1 && start[0] == '\x80' && start[1] < '\t') {  // And a protocol.
      read_snapshot(input, trace);
    } else {
      refuse_other_packaging(start);
      read_text(input, trace);
    }
  } catch (const Flaw& flaw) {
    throw BadTrace(file + ": " + flaw.what());
  }
  return trace;
}

}  // namespace memlane::trace
