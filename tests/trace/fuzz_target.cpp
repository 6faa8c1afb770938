#include "fuzz_target.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "trace/formats/wording.hpp"
#include "trace/read.hpp"

namespace memlane::trace {
namespace {

/// Gives a few bytes at a time, so that everything comes to lie across two reads.
class Trickle final : public ByteSource {
 public:
  Trickle(std::string_view bytes, std::size_t most) : whole_(bytes), most_(most) {}

  std::size_t read(std::span<char> into) override {
    return whole_.read(into.first(std::min(into.size(), most_)));
  }
  [[nodiscard]] std::uint64_t stored_bytes() const override { return whole_.stored_bytes(); }

 private:
  BytesInMemory whole_;
  std::size_t most_;
};

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

void check_message(const std::string& text) {
  require(valid_utf8(text) == text, "a message is UTF-8");
  require(std::ranges::none_of(text, [](unsigned char letter) { return letter < ' '; }),
          "a message has no control characters");
}

void check_events(const PoolTrace& pool) {
  std::size_t allocations = 0;
  std::uint64_t live = 0;
  std::uint64_t peak = 0;
  for (std::size_t at = 0; at < pool.events.size(); ++at) {
    const Event& event = pool.events[at];
    require(event.stream < pool.streams, "streams are counted");
    require(event.time_ns >= (at == 0 ? 0 : pool.events[at - 1].time_ns), "time never falls");
    if (event.action == Action::fail) {
      require(pool.failures.at(event.block).event == at, "a failure knows its event");
      continue;
    }
    const Block& block = pool.blocks.at(event.block);
    if (event.action == Action::allocate) {
      require(event.block == allocations++ && block.allocated == at, "blocks are in order");
      peak = std::max(peak, live += block.bytes);
      continue;
    }
    require(block.allocated < at && at <= block.freed, "only live blocks are used and freed");
    require((event.action == Action::free) == (block.freed == at), "a block knows its free");
    if (event.action == Action::free) live -= block.bytes;
  }
  require(allocations == pool.blocks.size(), "every block is allocated");
  require(peak == pool.peak_live_bytes, "the peak is right");
}

void check_trace(const Trace& trace) {
  require(!trace.pools.empty(), "there is a pool");
  for (const PoolTrace& pool : trace.pools) {
    require(!pool.events.empty(), "a pool has events");
    require(pool.lines.empty() || pool.lines.size() == pool.events.size(), "events have lines");
    require(std::ranges::is_sorted(pool.reserved, {}, &Reservation::event), "reserved is in order");
    check_events(pool);
    for (const Block& block : pool.blocks) {
      require(block.origin < trace.origins.size(), "a block's origin exists");
    }
  }
  for (const Origin& origin : trace.origins) {
    require(std::max(origin.name, origin.scope) < trace.texts.size(), "an origin's texts exist");
    for (const Frame& frame : trace.stacks.at(origin.stack)) {
      require(std::max(frame.function, frame.file) < trace.texts.size(), "a frame's texts exist");
    }
  }
  for (const std::string& text : trace.texts) require(valid_utf8(text) == text, "texts are UTF-8");
  for (const std::string& note : trace.notes) check_message(note);
}

std::string outcome_of(std::string_view bytes, std::size_t bytes_per_read) {
  Trickle source(bytes, bytes_per_read);
  try {
    const Trace trace = read_trace(source, "input");
    check_trace(trace);
    const PoolTrace& last = trace.pools.back();
    return last.describe_event(last.events.size() - 1) + std::to_string(last.peak_live_bytes);
  } catch (const BadTrace& error) {
    const std::string message = error.what();
    require(message.starts_with("input:"), "a refusal names the file");
    check_message(message);
    return "refused";
  }
}

}  // namespace
}  // namespace memlane::trace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace memlane::trace;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  require(outcome_of(bytes, SIZE_MAX) == outcome_of(bytes, 1 + size % 61),
          "the size of the reads does not matter");
  return 0;
}
