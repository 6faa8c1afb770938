#include "trace/trace.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "trace/csv.hpp"

namespace memlane::bench {
namespace {

enum Column { kOp, kId, kBytes, kStream };
constexpr std::array<std::string_view, 4> kColumnNames = {"op", "id", "bytes", "stream"};
/// Each stream of the CPU is a thread, and no GPU runs this many side by side.
constexpr std::size_t kMostStreams = 1024;
/// Beyond any address space, and far enough from 2^64 that no sum or scaled size wraps.
constexpr std::uint64_t kMostLiveBytes = std::uint64_t{1} << 56;
constexpr std::size_t kLongestQuote = 40;

std::string quote(const std::string& text) {
  std::string quoted = "'";
  for (const char letter : text.substr(0, kLongestQuote)) {
    quoted += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
  }
  return quoted.append(text.size() > kLongestQuote ? "...'" : "'");
}

class TraceParser {
 public:
  explicit TraceParser(const std::filesystem::path& file) : file_(file.string()) {
    trace_.name = (file.extension() == ".gz" ? file.stem() : file).stem().string();
  }

  Trace parse(std::string_view text) && {
    CsvReader reader = find_header(text);
    while (reader.next(row_)) add_row();
    if (trace_.steps.empty()) throw BadTrace(file_ + ": there are no events below the header");
    trace_.events = trace_.steps.size();
    trace_.streams = streams_.size();
    free_leftovers();
    return std::move(trace_);
  }

 private:
  struct Block {
    std::size_t step = 0;
    std::uint32_t freed_on_line = 0;
  };

  [[noreturn]] void fail(const std::string& cause) const {
    throw BadTrace(file_ + ":" + std::to_string(row_.line) + ": " + cause);
  }

  /// The header is the first line that names every column; it also settles the delimiter.
  CsvReader find_header(std::string_view text) {
    if (text.find_first_not_of(" \t\n") == std::string_view::npos) {
      throw BadTrace(file_ + ": the file is empty");
    }
    for (std::uint32_t line = 1; !text.empty(); ++line) {
      const std::string_view head = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(head.size() + 1, text.size()));
      for (const char delimiter : {',', ';', '\t', '|'}) {
        if (CsvReader(head, delimiter, line).next(row_) && adopt_header()) {
          return {text, delimiter, line + 1};
        }
      }
    }
    throw BadTrace(file_ + ": no line names the columns op, id, bytes and stream");
  }

  bool adopt_header() {
    const auto count = [&](std::string_view name) { return std::ranges::count(row_.fields, name); };
    // Two names might be a title's; three are a header's.
    if (std::ranges::count_if(kColumnNames, count) < 3) return false;
    for (std::size_t column = 0; column < kColumnNames.size(); ++column) {
      const std::string name(kColumnNames[column]);
      if (count(name) == 0) fail("the header has no column '" + name + "'");
      if (count(name) > 1) fail("the header has the column '" + name + "' twice");
      positions_[column] = std::ranges::find(row_.fields, name) - row_.fields.begin();
    }
    header_ = row_.fields;
    return true;
  }

  [[nodiscard]] const std::string& field(Column column) const {
    if (positions_[column] >= row_.fields.size() || row_.fields[positions_[column]].empty()) {
      fail("the row has no value for '" + std::string(kColumnNames[column]) + "'");
    }
    return row_.fields[positions_[column]];
  }

  [[nodiscard]] std::uint64_t number(Column column) const {
    if (const auto value = parse_whole_number(field(column))) return *value;
    const bool ambiguous = field(column).ends_with(".000") || field(column).ends_with(",000");
    fail(std::string(kColumnNames[column]) + " is " + quote(field(column)) +
         (ambiguous ? ", where 000 may be thousands or decimals" : "") +
         "; write a whole number from 0 to 2^64 - 1 in plain digits");
  }

  void add_row() {
    if (row_.has_open_quote) fail("a quote is never closed");
    if (row_.fields == header_) return;
    while (row_.fields.back().empty()) row_.fields.pop_back();
    if (row_.fields.size() > header_.size()) {
      fail("the row has " + std::to_string(row_.fields.size()) + " fields and the header " +
           std::to_string(header_.size()));
    }
    const std::string& op = field(kOp);
    if (op != "alloc" && op != "free") fail("op is " + quote(op) + "; write 'alloc' or 'free'");
    Step step = op == "alloc" ? read_allocation() : read_free();
    step.stream = streams_.try_emplace(number(kStream), streams_.size()).first->second;
    if (streams_.size() > kMostStreams) {
      fail("more than " + std::to_string(kMostStreams) + " different streams");
    }
    trace_.steps.push_back(step);
    trace_.lines.push_back(row_.line);
  }

  Step read_allocation() {
    const auto [entry, is_new] = blocks_.try_emplace(number(kId));
    if (!is_new && entry->second.freed_on_line == 0) {
      fail("id " + field(kId) + " is still live, allocated on line " +
           std::to_string(trace_.lines[entry->second.step]));
    }
    entry->second = {.step = trace_.steps.size()};
    const std::uint64_t bytes = number(kBytes);
    if (bytes > kMostLiveBytes - live_bytes_) {
      fail(field(kBytes) + " bytes would make more than 2^56 live");
    }
    live_bytes_ += bytes;
    if (free_slots_.empty()) free_slots_.push_back(trace_.slots++);
    const std::uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    return {.bytes = bytes, .slot = slot, .allocates = true};
  }

  Step read_free() {
    const auto entry = blocks_.find(number(kId));
    if (entry == blocks_.end()) fail("free of unknown id " + field(kId));
    Block& block = entry->second;
    if (block.freed_on_line != 0) {
      fail("double free of id " + field(kId) + ", first freed on line " +
           std::to_string(block.freed_on_line));
    }
    const Step& made = trace_.steps[block.step];
    const std::size_t at = positions_[kBytes];
    if (at < row_.fields.size() && !row_.fields[at].empty() && number(kBytes) != made.bytes) {
      fail("id " + field(kId) + " is freed with " + field(kBytes) + " bytes but was given " +
           std::to_string(made.bytes) + " on line " + std::to_string(trace_.lines[block.step]));
    }
    block.freed_on_line = row_.line;
    live_bytes_ -= made.bytes;
    free_slots_.push_back(made.slot);
    return {.bytes = made.bytes, .slot = made.slot};
  }

  void free_leftovers() {
    std::vector<std::size_t> live;
    for (const auto& [id, block] : blocks_) {
      if (block.freed_on_line == 0) live.push_back(block.step);
    }
    std::ranges::sort(live);
    for (const std::size_t step : live) {
      trace_.steps.push_back(trace_.steps[step]);
      trace_.steps.back().allocates = false;
      trace_.lines.push_back(trace_.lines[step]);
    }
  }

  std::string file_;
  Trace trace_;
  CsvRow row_;
  std::vector<std::string> header_;
  std::array<std::size_t, kColumnNames.size()> positions_{};
  std::unordered_map<std::uint64_t, Block> blocks_;
  std::map<std::uint64_t, std::uint16_t> streams_;
  std::vector<std::uint32_t> free_slots_;
  std::uint64_t live_bytes_ = 0;
};

}  // namespace

Trace read_trace(const std::filesystem::path& file) {
  return parse_trace(read_text_file(file), file);
}

Trace parse_trace(std::string_view text, const std::filesystem::path& file) {
  return TraceParser(file).parse(text);
}

std::string describe_step(const Trace& trace, std::size_t step) {
  const std::string line = "line " + std::to_string(trace.lines.at(step));
  if (step >= trace.events) return "the closing free of the block from " + line;
  return "event " + std::to_string(step + 1) + " (" + line +
         (trace.steps[step].allocates ? ", alloc)" : ", free)");
}

}  // namespace memlane::bench
