#include "replay/trace/trace.hpp"

#include <tuple>

#include "replay/tests/samples.hpp"
#include "replay/trace/passes.hpp"
#include "trace/formats/numbers.hpp"

namespace memlane::bench {
namespace {

using Call = std::tuple<bool, std::size_t, unsigned, unsigned>;

const std::string kPlain = kHeader + "alloc,1,1048576,0\nalloc,2,64,7\nfree,1,1048576,0\n";
const std::string kRecorded = MEMLANE_TRACES_FOLDER "/gnn_minibatch.csv.gz";

std::vector<Call> calls_of(std::span<const Step> steps) {
  std::vector<Call> calls;
  for (const Step& step : steps)
    calls.emplace_back(step.allocates, step.bytes, step.slot, step.stream);
  return calls;
}

std::string to_utf16(std::string_view text, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : text) bytes += {big_endian ? '\0' : letter, big_endian ? letter : '\0'};
  return bytes;
}

std::string rejection_of(const std::string& file) {
  return message_of<BadTrace>([&] { return read_trace(file); });
}

TEST(TraceReader, ReadsFilesAsPeopleSaveThem) {
  const Scratch scratch;
  const std::vector<Call> expected = {
      {true, 1048576, 0, 0}, {true, 64, 1, 1}, {false, 1048576, 0, 0}, {false, 64, 1, 1}};
  const std::vector<std::string> forms = {
      kPlain,
      "\xEF\xBB\xBF" + kPlain,
      to_utf16(kPlain, false),
      to_utf16(kPlain, true),
      "My \"trace, id 3\n\n" + kPlain + ",,,\n# the end\n",
      "op;id;bytes;stream\r\nalloc;1;1.048.576;0\r\nalloc;2;64,0;7\r\nfree;1;;0",
      "Stream\tBYTES\t Op \tid\r0\t1048576\tAlloc\t1\r\r7\t64\talloc\t2\r0\t1048576\tFREE\t1\r",
      ("\"op\",note,id,bytes,stream\n\"alloc\",\"a, \"\"b\"\"\nc\",1,\"1,048,576\",0\n"
       "alloc,,2.0,6.400E+01,7\nfree,,1,1048576,0\n")};
  for (const std::string& form : forms) {
    EXPECT_EQ(calls_of(read_trace(scratch.write("t.csv.gz", form)).steps), expected) << form;
  }
}

TEST(TraceReader, TellsGzipByContent) {
  const Scratch scratch;
  const Trace trace = read_trace(scratch.write("graph.csv", contents_of(kRecorded)));
  EXPECT_EQ(trace.name, "graph");
  EXPECT_EQ(trace.events, 18419);
  EXPECT_NEAR(static_cast<double>(Passes(trace, 0, 0).peak_live()) / (1 << 20), 5348, 1);
}

TEST(TraceReader, NamesFileLineAndCause) {
  const Scratch scratch;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "t.csv: the file is empty"},
      {kHeader, "t.csv: there are no events"},
      {"alloc,1,4,0\n", "t.csv: no line names the columns"},
      {"op,id,size,stream\n", "t.csv:1: the header has no column 'bytes'"},
      {"op,id,bytes,stream,id\n", "t.csv:1: the header has the column 'id' twice"},
      {kPlain + "free,1,,0\n", "t.csv:5: double free of id 1, first freed on line 4"},
      {kPlain + "\nfree,9,4,0\n", "t.csv:6: free of unknown id 9"},
      {kPlain + "alloc,2,4,0\n", "t.csv:5: id 2 is still live, allocated on line 3"},
      {kPlain + "free,2,65,0\n", "t.csv:5: id 2 is freed with 65 bytes but was given 64"},
      {kPlain + "alloc,3,-4,0\n", "t.csv:5: bytes is '-4'"},
      {kPlain + "alloc,3,18446744073709551615,0\n", "t.csv:5: 18446744073709551615 bytes would"},
      {kPlain + "alloc,3,4\n", "t.csv:5: the row has no value for 'stream'"},
      {kPlain + "alloc,3,1,024,0\n", "t.csv:5: the row has 5 fields"},
      {kPlain + "resize,3,4,0\n", "t.csv:5: op is 'resize'"},
      {kPlain + "alloc,\"3,4,0\n", "t.csv:5: a quote is never closed"}};
  for (const auto& [text, message] : cases) {
    EXPECT_CONTAINS(rejection_of(scratch.write("t.csv", text)), message);
  }
}

TEST(TraceReader, RejectsFilesThatCannotBeReadWhole) {
  const Scratch scratch;
  std::string bytes = contents_of(kRecorded);
  EXPECT_CONTAINS(rejection_of(scratch.path("absent.csv")), "absent.csv: No such file");
  EXPECT_CONTAINS(rejection_of(scratch.path("")), "is a folder");
  EXPECT_CONTAINS(rejection_of(scratch.write("t", bytes.substr(0, 9000))), "data is truncated");
  bytes[bytes.size() - 6] ^= 1;
  EXPECT_CONTAINS(rejection_of(scratch.write("t", bytes)), "data is corrupt");
}

TEST(TraceReader, NeverGuessesAtANumber) {
  for (const char* text :
       {"1.000", "1.5", "1.25e1", "0.125", "12,34", "18446744073709551616", "4k"}) {
    EXPECT_EQ(trace::parse_whole_number(text), std::nullopt) << text;
  }
}

TEST(Passes, ChangeLargeSizesALittleAndKeepEqualOnesEqual) {
  const Trace trace = parse_trace(
      kHeader + "alloc,1,8000000,0\nalloc,2,8000000,0\nalloc,3,1048575,0\nfree,1,,0\n", "t");
  Passes passes(trace, 20, 1);
  EXPECT_EQ(calls_of(passes.prepare(0).steps), calls_of(trace.steps));
  for (unsigned number = 1; number < passes.count(); ++number) {
    const std::span<const Step> steps = passes.prepare(number).steps;
    EXPECT_NEAR(std::abs(static_cast<double>(steps[0].bytes) / 8e6 - 1), 0.01, 0.00501);
    EXPECT_EQ(steps[1].bytes, steps[0].bytes);
    EXPECT_EQ(steps[2].bytes, 1048575);
    EXPECT_EQ(steps[3].bytes, steps[0].bytes);
  }
  EXPECT_GT(passes.peak_live(), passes.prepare(0).peak_live);
}

TEST(Passes, DependOnlyOnTheSeedAndTheNumber) {
  const Trace trace = parse_trace(generate_trace(200), "t");
  Passes passes(trace, 3, 1);
  const std::vector<Call> second = calls_of(passes.prepare(2).steps);
  EXPECT_NE(calls_of(passes.prepare(1).steps), second);
  EXPECT_EQ(calls_of(passes.prepare(2).steps), second);
  EXPECT_NE(calls_of(Passes(trace, 3, 2).prepare(2).steps), second);
}

}  // namespace
}  // namespace memlane::bench
