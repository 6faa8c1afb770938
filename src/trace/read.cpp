#include "trace/read.hpp"

#include "trace/formats/formats.hpp"

namespace memlane::trace {

Trace read_trace(ByteSource& source, const std::string& file) {
  Trace trace;
  trace.file = file;
  Input input(source);
  try {
    read_text(input, trace);
  } catch (const Flaw& flaw) {
    throw BadTrace(file + ": " + flaw.what());
  }
  return trace;
}

}  // namespace memlane::trace
