#include <sys/wait.h>

#include <cstdlib>

#include "replay/allocators/module.hpp"
#include "replay/report/text_report.hpp"
#include "replay/tests/samples.hpp"
#include "writers/json.hpp"

namespace memlane::bench {
namespace {

/// Runs the real program, in a folder that holds `sample.csv`.
class Program : public testing::Test {
 protected:
  int run(const std::string& arguments, const std::string& environment = "") {
    const std::string program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("memlane_replay");
    const std::string command = "cd '" + scratch_.path("") + "' && " + environment + " '" +
                                program + "' --device cpu " + arguments + " > output 2>&1";
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    output_ = contents_of(scratch_.path("output"));
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  Scratch scratch_;
  std::string sample_ = scratch_.write("sample.csv", generate_trace(600));
  std::string output_;
};

TEST_F(Program, MeasuresAndVerifiesOnTheCpu) {
  ASSERT_EQ(run("--verify --passes=1 --json out.json sample.csv"), 0) << output_;
  for (const char* part :
       {"sample: 600 events on 3 streams", "by threads: 1=", "verified: tags_checked="}) {
    EXPECT_CONTAINS(output_, part);
  }
  const std::string json = contents_of(scratch_.path("out.json"));
  for (const char* part : {R"("version": 2)", R"("name": "malloc")", R"("name": "pmr")",
                           R"("completes": true)", R"("failures": [])"}) {
    EXPECT_CONTAINS(json, part);
  }
}

TEST_F(Program, HoldsLiveBlocksWithNoTraceAndNoValgrind) {
  ASSERT_EQ(
      run("--live-blocks --max-blocks 1000 --allocators memlane --json out.json", "PATH=/nowhere"),
      0)
      << output_;
  EXPECT_CONTAINS(output_, "memlane: blocks=1000 ns_per_call=");
  const std::string json = contents_of(scratch_.path("out.json"));
  EXPECT_CONTAINS(json, R"("blocks": 1000,)");
  EXPECT_EQ(json.find(R"("ns_per_call": null)"), std::string::npos) << json;
  EXPECT_CONTAINS(output_, "instructions_from=");
}

TEST_F(Program, CountsInstructions) {
  ASSERT_EQ(run("--live-blocks --max-blocks 1000 --allocators pmr --json out.json"), 0) << output_;
  for (const char* obstacle : {"valgrind: No such file", "valgrind was not", "too slow"}) {
    if (output_.find(obstacle) != std::string::npos) GTEST_SKIP() << output_;
  }
  const Json json = Json::parse(contents_of(scratch_.path("out.json")));
  const double count = json["allocators"][0]["live_blocks"][0]["instructions_per_call"];
  EXPECT_GT(count, 30) << output_;
  EXPECT_LT(count, 2000) << output_;
}

TEST_F(Program, FailsWhenAReplayDoes) {
  EXPECT_EQ(run("--allocators memlane --no-threads sample.csv", "MEMLANE_LIMIT=4MiB"), 1);
  EXPECT_CONTAINS(output_, "FAILED memlane: sample, pass 0, event ");
}

TEST_F(Program, RejectsBadArguments) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "name at least one trace"},
      {"absent.csv", "absent.csv: No such file"},
      {"--fast sample.csv", "not expected: --fast"},
      {"--live-blocks --verify", "--verify needs a trace"},
      {"--live-blocks --max-blocks 999", "--max-blocks: Value 999 not in range"},
      {"--passes 0 sample.csv", "--passes: Value 0 not in range"},
      {"sample.csv --json", "--json: 1 required"},
      {"--json --verify sample.csv", "--json needs a file's name"},
      {"--json sample.csv sample.csv", "named like a trace"},
      {"--json absent/out.json sample.csv", "absent/out.json: No such file"},
      {"--allocators jemalloc sample.csv", "no allocator is called 'jemalloc'"},
      {"--allocators rmm sample.csv", "'rmm' does not run on cpu"}};
  for (const auto& [arguments, message] : cases) {
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_CONTAINS(output_, message);
  }
}

TEST(Report, GivesTheReasonForAMissingPeer) {
  const std::string reason = message_of<MissingModule>([] { return load_from_module("no", "f"); });
  EXPECT_CONTAINS(reason, "memlane_replay_no.so");
  Results results{.device = Device::cpu(),
                  .allocators = {{.kind = &find_allocator("rmm"), .missing = reason}}};
  std::ostringstream text;
  write_text_report(results, text);
  EXPECT_CONTAINS(text.str(), "MISSING, " + reason);
  EXPECT_TRUE(results.failures().empty());
  results.allocators[0].required = true;
  EXPECT_EQ(results.failures().size(), 1);
}

}  // namespace
}  // namespace memlane::bench
