#include "trace/formats/text_calls.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "trace/formats/wording.hpp"
#include "trace/source.hpp"

namespace memlane::trace {

std::string TextCalls::name(std::uint64_t key) const {
  return trace_->has_addresses ? "pointer " + hexadecimal(key) : "id " + std::to_string(key);
}

void TextCalls::reject(std::uint32_t line, const std::string& cause) const {
  throw BadTrace(trace_->file + ":" + std::to_string(line) + ": " + cause);
}

void TextCalls::allocate(std::uint64_t key, std::uint64_t bytes, const Call& call) {
  if (const Block* live = builder_.find(key)) {
    throw Flaw(name(key) + " is still live, allocated on line " +
               std::to_string(builder_.line_of(*live)));
  }
  builder_.allocate({.bytes = bytes, .address = key}, call);
}

void TextCalls::free(std::uint64_t key, std::optional<std::uint64_t> bytes, const Call& call) {
  const Block* live = builder_.find(key);
  if (live == nullptr) {
    // `finish` tells a double free from a block of unknown size, and refuses both.
    builder_.inherit({.bytes = bytes.value_or(0), .address = key}, call);
    if (!bytes && sizeless_line_ == 0) sizeless_line_ = call.line;
  } else if (bytes && *bytes != live->bytes) {
    throw Flaw(name(key) + " is freed with " + std::to_string(*bytes) + " bytes but was given " +
               std::to_string(live->bytes) + " on line " + std::to_string(builder_.line_of(*live)));
  }
  builder_.free(key, call);
}

// Looking back only for the rare unknown block saves remembering every block that was freed.
void TextCalls::check_inherited(const PoolTrace& pool) const {
  const auto inherited = std::span(pool.blocks).first(pool.inherited);
  std::unordered_map<std::uint64_t, const Block*> last_freed;
  for (const Block& block : inherited) last_freed[block.address] = nullptr;
  std::size_t mirrored = 0;
  std::size_t frees = 0;
  for (std::size_t at = pool.inherited; at < pool.events.size(); ++at) {
    const Event& event = pool.events[at];
    if (event.action == Action::fail) continue;
    const Block& block = pool.blocks[event.block];
    const auto entry = last_freed.find(block.address);
    frees += event.action == Action::free ? 1 : 0;
    if (entry == last_freed.end()) continue;
    const Block* before = entry->second;
    if (event.action == Action::allocate) {
      mirrored += before != nullptr && before->bytes == block.bytes ? 1 : 0;
      continue;
    }
    if (event.block < pool.inherited && before != nullptr) {
      reject(pool.lines[at], "double free of " + name(block.address) + ", first freed on line " +
                                 std::to_string(pool.lines[before->freed]));
    }
    if (pool.lines[at] == sizeless_line_) {
      reject(sizeless_line_, "free of unknown " + name(block.address) + ", without its size");
    }
    entry->second = &block;
  }
  // Times tell the order of a log. Of ids, a few could look like this by chance.
  if (!trace_->has_times && mirrored == frees && frees == pool.inherited && frees > 1) {
    reject(pool.lines[0], "every block is freed before it is allocated; put the oldest row first");
  }
}

void TextCalls::check_serial_ids(const PoolTrace& pool) const {
  const auto own = std::span(pool.blocks).subspan(pool.inherited);
  if (own.empty() ||
      std::ranges::adjacent_find(own, std::ranges::greater_equal(), &Block::address) != own.end()) {
    return;
  }
  for (const Block& block : std::span(pool.blocks).first(pool.inherited)) {
    if (block.address < own.front().address) continue;
    reject(pool.lines[block.freed],
           "free of unknown " + name(block.address) + "; the ids rise from " +
               std::to_string(own.front().address) + ", so it is not from before the file starts");
  }
}

void TextCalls::finish() && {
  if (builder_.empty()) throw BadTrace(trace_->file + ": there are no events below the header");
  const PoolTrace& pool = trace_->pools.emplace_back(std::move(builder_).finish());
  if (pool.inherited == 0) return;
  check_inherited(pool);
  if (!trace_->has_addresses) check_serial_ids(pool);
  trace_->notes.push_back(
      "The file starts mid-run: it frees " + counted(pool.inherited, "block") +
      " that it never allocates, the first on line " + std::to_string(pool.lines[0]) +
      ". Such blocks count as live from the start; older blocks that it never frees "
      "are missing from the figures.");
}

}  // namespace memlane::trace
