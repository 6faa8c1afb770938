#include "replay/trace/trace.hpp"

#include <algorithm>
#include <utility>

#include "replay/trace/gzip_file.hpp"
#include "trace/read.hpp"

namespace memlane::bench {
namespace {

/// Each stream of the CPU is a thread, and no GPU runs this many side by side.
constexpr std::size_t kMostStreams = 1024;

void add_steps(Trace& into) {
  const trace::PoolTrace& pool = into.recorded;
  std::vector<std::uint32_t> slot_of(pool.blocks.size());
  std::vector<std::uint32_t> free_slots;
  const auto add = [&](std::size_t at, bool allocates) {
    const trace::Event& event = pool.events[at];
    into.steps.push_back(
        {pool.blocks[event.block].bytes, slot_of[event.block], event.stream, allocates});
    into.sources.push_back(at);
  };
  for (std::size_t at = 0; at < pool.events.size(); ++at) {
    const trace::Event& event = pool.events[at];
    if (event.action == trace::Action::allocate) {
      if (free_slots.empty()) free_slots.push_back(into.slots++);
      slot_of[event.block] = free_slots.back();
      free_slots.pop_back();
      add(at, true);
    } else if (event.action == trace::Action::free) {
      free_slots.push_back(slot_of[event.block]);
      add(at, false);
    }
  }
  into.events = into.steps.size();
  for (const trace::Block& block : pool.blocks) {
    if (block.freed == trace::kNever) add(block.allocated, false);
  }
}

Trace prepare(trace::ByteSource& source, const std::filesystem::path& file) {
  trace::Trace whole = trace::read_trace(source, file.string());
  Trace result;
  result.name = (file.extension() == ".gz" ? file.stem() : file).stem().string();
  result.notes = std::move(whole.notes);
  result.recorded =
      std::move(*std::ranges::max_element(whole.pools, {}, &trace::PoolTrace::peak_live_bytes));
  if (whole.pools.size() > 1) result.notes.emplace_back("Only the largest pool is replayed.");
  result.streams = result.recorded.streams;
  if (result.streams > kMostStreams) {
    throw BadTrace(whole.file + ": more than " + std::to_string(kMostStreams) +
                   " different streams");
  }
  add_steps(result);
  if (result.steps.empty()) throw BadTrace(whole.file + ": no allocation in it succeeded");
  return result;
}

}  // namespace

Trace read_trace(const std::filesystem::path& file) {
  GzipFile source(file);
  return prepare(source, file);
}

Trace parse_trace(std::string_view text, const std::filesystem::path& file) {
  trace::BytesInMemory source(text);
  return prepare(source, file);
}

std::string describe_step(const Trace& trace, std::size_t step) {
  if (trace.sources.empty()) return "call " + std::to_string(step + 1);
  const std::size_t event = trace.sources.at(step);
  if (step < trace.events) return trace.recorded.describe_event(event);
  const auto& lines = trace.recorded.lines;
  return "the closing free of the block from " + (lines.empty()
                                                      ? trace.recorded.describe_event(event)
                                                      : "line " + std::to_string(lines[event]));
}

}  // namespace memlane::bench
