#include <algorithm>
#include <array>

#include "trace/formats/formats.hpp"
#include "trace/formats/numbers.hpp"
#include "trace/formats/rows.hpp"
#include "trace/formats/text_calls.hpp"
#include "trace/formats/wording.hpp"
#include "trace/limits.hpp"

namespace memlane::trace {
namespace {

namespace csv {
enum Column { kOp, kId, kBytes, kStream };
constexpr std::array<std::string_view, 4> kColumns = {"op", "id", "bytes", "stream"};
}  // namespace csv

namespace rmm {
enum Column { kAction, kPointer, kSize, kStream, kTime };
constexpr std::array<std::string_view, 5> kColumns = {"action", "pointer", "size", "stream",
                                                      "time"};
constexpr std::string_view kHeader = "Thread,Time,Action,Pointer,Size,Stream";
}  // namespace rmm

/// Makes a running time of the times of day in a log.
class LogClock {
 public:
  std::int64_t advance(std::int64_t time_of_day, std::uint32_t line) {
    constexpr std::int64_t kHour = 3'600'000'000'000;
    constexpr std::int64_t kDay = 24 * kHour;
    constexpr std::int64_t kCentury = 36'500 * kDay;
    // A step back is a thread that was late, or the end of summer time. A longer one is midnight.
    constexpr std::int64_t kMostStepBack = kHour + kHour / 2;
    std::int64_t step = time_of_day - last_.value_or(time_of_day);
    if (step < -kMostStepBack) step += kDay;
    if (step > kDay - kMostStepBack) step -= kDay;
    if (step < 0 && steps_back_++ == 0) first_step_back_ = line;
    if (step > 0) ++steps_on_;
    last_ = time_of_day;
    elapsed_ = std::clamp(elapsed_ + step, -kCentury, kCentury);
    return elapsed_;
  }

  /// The line where the time first falls, if it mostly does.
  [[nodiscard]] std::optional<std::uint32_t> runs_backwards() const {
    return steps_back_ > steps_on_ + 1 ? std::optional(first_step_back_) : std::nullopt;
  }

 private:
  std::optional<std::int64_t> last_;
  std::int64_t elapsed_ = 0;
  std::size_t steps_on_ = 0;
  std::size_t steps_back_ = 0;
  std::uint32_t first_step_back_ = 0;
};

class TextReader {
 public:
  TextReader(Input& input, Trace& trace) : lines_(input), trace_(&trace), calls_(trace) {}

  void read() && {
    try {
      find_header();
      while (table_->next()) trace_->format == Format::csv ? add_csv_row() : add_log_row();
    } catch (const Flaw& flaw) {
      throw BadTrace(at_line(table_ ? table_->line() : lines_.number()) + flaw.what());
    }
    if (const auto line = clock_.runs_backwards()) {
      throw BadTrace(at_line(*line) + "the times run backwards; put the oldest row first");
    }
    std::move(calls_).finish();
    if (trace_->has_times) return;
    for (Event& event : trace_->pools.front().events) event.time_ns = 0;
  }

 private:
  [[nodiscard]] std::string at_line(std::uint32_t line) const {
    return trace_->file + ":" + std::to_string(line) + ": ";
  }

  /// The header is the first line that names the columns; it also settles the delimiter.
  void find_header() {
    bool blank = true;
    for (auto line = lines_.next(); line; line = lines_.next()) {
      blank = blank && line->find_first_not_of(" \t") == std::string_view::npos;
      for (const char delimiter : {',', ';', '\t', '|'}) {
        if (adopt_header(*line, delimiter)) return;
      }
      if (lines_.number() > kMostLinesAboveHeader) break;
    }
    throw BadTrace(trace_->file + ": " +
                   (blank && lines_.number() <= kMostLinesAboveHeader
                        ? "the file is empty"
                        : "no line names the columns op, id, bytes and stream, or RMM's Action, "
                          "Pointer, Size and Stream, among the first " +
                              std::to_string(kMostLinesAboveHeader) +
                              "; nor is this a memlane recording or a PyTorch snapshot"));
  }

  bool adopt_header(std::string_view line, char delimiter) {
    Row row;
    if (!row.split(line, delimiter)) return false;
    // Two names might be a title's; three are a header's.
    const auto is_header = [&](std::span<const std::string_view> names) {
      return std::ranges::count_if(names, [&](auto name) { return row.count(name) != 0; }) >= 3;
    };
    if (is_header(csv::kColumns)) {
      table_.emplace(lines_, delimiter, row, csv::kColumns, csv::kColumns.size());
      return true;
    }
    const auto fields = row.fields();
    const bool is_log_row = fields.size() == 6 && parse_time_of_day(fields[1]) &&
                            log_action(fields[2]) && parse_hexadecimal(fields[3]);
    if (is_log_row) row.split(rmm::kHeader, ',');  // The tail of a log.
    if (!is_header(std::span(rmm::kColumns).first(rmm::kTime))) return false;
    table_.emplace(lines_, delimiter, row, rmm::kColumns, rmm::kTime);
    trace_->format = Format::rmm;
    trace_->has_addresses = true;
    trace_->has_times = row.count(rmm::kColumns[rmm::kTime]) != 0;
    if (is_log_row) {
      table_->adopt(line);
      add_log_row();
    }
    return true;
  }

  std::uint64_t size(std::size_t column) {
    const std::uint64_t bytes = table_->number(column);
    if (!has_rounded_size_ && may_be_rounded(table_->find(column))) {
      has_rounded_size_ = true;
      trace_->notes.push_back("A spreadsheet may have rounded the sizes: the one on line " +
                              std::to_string(table_->line()) + " is " +
                              excerpt(table_->find(column)) + ", and is read as " +
                              std::to_string(bytes) + ".");
    }
    return bytes;
  }

  std::optional<std::uint64_t> optional_size(std::size_t column) {
    if (table_->find(column).empty()) return std::nullopt;
    return size(column);
  }

  void add_csv_row() {
    const std::string_view op = table_->text(csv::kOp);
    const bool allocates = same_word(op, "alloc");
    if (!allocates && !same_word(op, "free")) {
      throw Flaw("op is " + excerpt(op) + "; write 'alloc' or 'free'");
    }
    const std::uint64_t id = table_->number(csv::kId);
    const Call call{.stream = table_->number(csv::kStream), .line = table_->line()};
    if (allocates) {
      calls_.allocate(id, size(csv::kBytes), call);
    } else {
      calls_.free(id, optional_size(csv::kBytes), call);
    }
  }

  static std::optional<Action> log_action(std::string_view text) {
    if (same_word(text, "allocate")) return Action::allocate;
    if (same_word(text, "free")) return Action::free;
    if (same_word(text, "allocate failure")) return Action::fail;
    return std::nullopt;
  }

  /// A spreadsheet may have spoilt the times, and nothing else depends on them.
  std::int64_t log_time() {
    if (!trace_->has_times) return 0;
    const std::string_view text = table_->find(rmm::kTime);
    if (const auto time = parse_time_of_day(text)) return clock_.advance(*time, table_->line());
    trace_->has_times = false;
    trace_->notes.push_back("The times are left out, since the one on line " +
                            std::to_string(table_->line()) + " is " + excerpt(text) +
                            " and not HH:MM:SS.ffffff.");
    return 0;
  }

  void add_log_row() {
    // RMM writes through a buffer, so the log of a killed process stops anywhere.
    const std::string_view stream = table_->find(rmm::kStream);
    if (table_->is_cut_off() && (stream.empty() || same_word(stream, "0x"))) {
      trace_->notes.push_back("The file stops in the middle of line " +
                              std::to_string(table_->line()) + ", which is left out.");
      return;
    }
    const auto action = log_action(table_->text(rmm::kAction));
    if (!action) {
      throw Flaw("action is " + excerpt(table_->text(rmm::kAction)) +
                 "; write 'allocate', 'free' or 'allocate failure'");
    }
    const Call call{table_->handle(rmm::kStream), log_time(), table_->line()};
    if (action == Action::fail) return calls_.fail(size(rmm::kSize), call);
    const std::uint64_t pointer = table_->handle(rmm::kPointer);
    if (action == Action::free) {
      if (pointer != 0) calls_.free(pointer, optional_size(rmm::kSize), call);
    } else if (pointer != 0) {
      calls_.allocate(pointer, size(rmm::kSize), call);
    } else if (size(rmm::kSize) != 0) {  // RMM gives null for zero bytes.
      calls_.fail(size(rmm::kSize), call);
    }
  }

  LineReader lines_;
  Trace* trace_;
  TextCalls calls_;
  std::optional<Table> table_;
  LogClock clock_;
  bool has_rounded_size_ = false;
};

}  // namespace

void read_text(Input& input, Trace& trace) { TextReader(input, trace).read(); }

}  // namespace memlane::trace
