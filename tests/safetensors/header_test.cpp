// Headers and indices, right and wrong.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <random>

#include <memlane/error.hpp>

#include "kit/throws.hpp"
#include "safetensors/fuzz_target.hpp"
#include "safetensors/scratch_folder.hpp"

namespace memlane::testing {
namespace {

using safetensors::Checkpoint;
using safetensors::FormatError;

std::string one_byte_file(const std::string& name, char value) {
  return stored('{' + member(name, "U8", "", 0, 1) + '}', {value});
}

std::string index_of(const std::string& members) { return R"({"weight_map":{)" + members + "}}"; }

TEST(SafetensorsHeader, GivesWhatTheFileSays) {
  const ScratchFolder folder;
  const std::string json =
      R"({"b":{"data_offsets":[4,16],"extra":[{"shape":1}],"shape":[2,3],"dtype":"BF16"},)" +
      member("\\u00e9", "F32", "", 0, 4) + R"(, "__metadata__":{"format":"pt"}}   )";
  const Checkpoint checkpoint(folder.write("m", stored(json, std::string(16, 'x'))));
  ASSERT_EQ(checkpoint.tensors().size(), 2);
  EXPECT_EQ(checkpoint.tensors()[0].name, "\xc3\xa9");
  const safetensors::TensorInfo& info = checkpoint.at("b");
  EXPECT_EQ(info.dtype, "BF16");
  EXPECT_EQ(info.shape, (std::vector<std::size_t>{2, 3}));
  EXPECT_EQ(info.offset, 8 + json.size() + 4);
  EXPECT_EQ(info.size_bytes, 12);
  EXPECT_EQ(checkpoint.files()[info.file], folder / "m");
  EXPECT_EQ(checkpoint.metadata(), (safetensors::Metadata{{"format", "pt"}}));
  EXPECT_FALSE(checkpoint.contains("c"));
  EXPECT_TRUE(throws<std::out_of_range>([&] { return checkpoint.at("c"); }, {"/m'", "'c'"}));
}

TEST(SafetensorsHeader, RefusesEachLieAndNamesTheTensor) {
  const auto with = [](const std::string& bad) {
    return stored('{' + member("ok", "U8", "4", 0, 4) + ',' + bad + '}', "12345678");
  };
  const auto fields = [&](const std::string& text) { return with(R"("w":{)" + text + '}'); };
  const std::string rest = R"("shape":[4],"data_offsets":[4,8])";
  std::string many_axes = "4";
  for (int axis = 0; axis != 64; ++axis) many_axes += ",1";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {with(member("w", "U8", "5", 4, 9)), "truncated"},
      {with(member("w", "U8", "6", 2, 8)), "overlap those of tensor 'ok'"},
      {with(member("w", "U8", "2", 6, 8)), "gap of 2 bytes"},
      {with(member("w", "U8", "3", 4, 7)), "goes on for 1 byte"},
      {with(member("w", "U8", "4", SIZE_MAX - 1, 2)), "end before they begin"},
      {with(member("w", "U8", "4", SIZE_MAX - 4, SIZE_MAX)), "only 8 bytes follow"},
      {with(member("w", "F32", "2", 4, 8)), "F32[2], which takes 8 bytes, but has 4"},
      {with(member("w", "F32", "4611686018427387905", 4, 8)), "overflows"},
      {with(member("w", "U8", "0,18446744073709551615", 4, 4)), "overflows"},
      {with(member("w", "F4", "7", 4, 8)), "not whole bytes"},
      {with(member("w", "F128", "4", 4, 8)), "unknown dtype 'F128'"},
      {with(member("w", "U8", many_axes, 4, 8)), "more than 64 axes"},
      {with(member("w", "U8", "-4", 4, 8)), "whole numbers"},
      {with(member("w", "U8", "4.0", 4, 8)), "whole numbers"},
      {with(member("w", "U8", "[4]", 4, 8)), "whole numbers"},
      {with(member("w", "U8", "18446744073709551620", 4, 8)), "whole numbers"},
      {with(member("w", "U8", "2", 4, 6) + ',' + member("w", "U8", "2", 6, 8)), "twice"},
      {with(member("w", "U8", "4", 4, 8) + ',' + member("w", "U8", "4", 4, 8)), "twice"},
      {with(member("w\\u001b[2J", "U8", "4", 4, 8)), "'w\\x1b[2J' has a control character"},
      {with(member("w\\u009b", "U8", "4", 4, 8)), "'w\\x9b' has a control character"},
      {with(member("w", "U8", "4", 4, 8) + ','), "not valid JSON"},
      {with(R"("w":[])"), "JSON object"},
      {fields(rest), "has no dtype"},
      {fields(R"("dtype":8,)" + rest), "not a string"},
      {fields(R"("dtype":"U8","dtype":"I8",)" + rest), "dtype twice"},
      {fields(R"("dtype":"U8","shape":[4],"data_offsets":[4,8,8])"), "two data_offsets"},
      {fields(R"("x":)" + std::string(300'000, '[')), "nested more than 64 deep"},
  };
  const ScratchFolder folder;
  const std::size_t descriptors = count_descriptors();
  for (const auto& [bytes, words] : cases) {
    const auto path = folder.write("bad", bytes);
    EXPECT_TRUE(throws<FormatError>([&] { return Checkpoint(path); }, {"/bad'", "'w", words}));
  }
  EXPECT_EQ(count_descriptors(), descriptors);
}

TEST(SafetensorsHeader, RefusesWhatIsNoHeader) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "0 bytes"},
      {"1234567", "too few"},
      {std::string(16, '\xff'), "the most is 100000000"},
      {stored("{}").substr(0, 9), "truncated"},
      {"version https://", "Git LFS pointer"},
      {stored(""), "not valid JSON"},
      {stored("[]"), "not a JSON object"},
      {stored("{}{}"), "not valid JSON"},
      {stored({'{', '}', '\0', 'x'}), "null character"},
      {stored("{\"\xff\":1}"), "UTF-8"},
      {stored("{}", "x"), "goes on"},
      {stored(R"({"__metadata__":{"a":1}})"), "'a' is not a string"},
      {stored(R"({"__metadata__":{"a":"","a":""}})"), "'a' twice"},
      {stored(R"({"__metadata__":null,"__metadata__":{}})"), "metadata twice"},
  };
  const ScratchFolder folder;
  for (const auto& [bytes, words] : cases) {
    const auto path = folder.write("bad", bytes);
    EXPECT_TRUE(throws<FormatError>([&] { return Checkpoint(path); }, {"/bad'", words}));
  }
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(throws<FileError>([&] { return Checkpoint(folder / "pipe"); }, {"/pipe'"}));
  EXPECT_TRUE(throws<FileError>([&] { return Checkpoint(folder / "none"); }, {"/none'"}));
}

TEST(SafetensorsHeader, ReadsALongOneWhateverItsStringsHold) {
  constexpr std::size_t kCount = 2500;
  for (const std::string tail : {"", R"(},\"\",\")", "},"}) {
    std::string header;
    std::string listed;
    for (std::size_t at = 0; at != kCount; ++at) {
      const std::string name = std::string(50, 'n') + std::to_string(at) + tail;
      header += (at == 0 ? '{' : ',') + member(name, "U8", "1", at, at + 1);
      listed += (at == 0 ? "\"" : ",\n\"") + name + R"(": "m")";
    }
    const ScratchFolder folder;
    folder.write("m", stored(header + '}', std::string(kCount, 'x')));
    const Checkpoint checkpoint(folder.write("i.json", index_of(listed)));
    ASSERT_EQ(checkpoint.tensors().size(), kCount);
    EXPECT_NE(checkpoint.tensors().back().name.find("n2499"), std::string::npos);
  }
}

TEST(SafetensorsIndex, RefusesEachFault) {
  const ScratchFolder folder;
  folder.write("outside", one_byte_file("w", 1));
  folder.write("in/a", one_byte_file("w", 1));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("w":"../outside")", "outside the index's folder"},
      {R"("w":"x/../../outside")", "outside the index's folder"},
      {R"("w":")" + (folder / "outside").string() + '"', "outside the index's folder"},
      {R"("w":"")", "no file's name"},
      {R"("w":"a\u0000b")", "no file's name"},
      {R"("w":["a"])", "not given as a string"},
      {R"("w":"a","w":"a")", "in the index twice"},
      {R"("w":"a","w2":"a")", "'w2' is not in its shard, 'a'"},
  };
  for (const auto& [members, words] : cases) {
    const auto path = folder.write("in/i.json", index_of(members));
    EXPECT_TRUE(throws<FormatError>([&] { return Checkpoint(path); }, {"i.json", "'w", words}));
  }
  const auto open = [&](const std::string& json) {
    return [&, json] { return Checkpoint(folder.write("in/i.json", json)); };
  };
  EXPECT_TRUE(throws<FileError>(open(index_of(R"("w":"a","v":"gone")")), {"in/gone'", "'v'"}));
  EXPECT_TRUE(throws<FormatError>(open("{}"), {"i.json", "no weight_map"}));
  EXPECT_TRUE(throws<FormatError>(open(R"({"weight_map":{},"weight_map":{}})"), {"twice"}));
  std::filesystem::resize_file(folder / "in/i.json", 100'000'001);
  EXPECT_TRUE(throws<FormatError>([&] { return Checkpoint(folder / "in/i.json"); }, {"the most"}));
}

TEST(SafetensorsIndex, FollowsLinksAndChoosesBetweenCopies) {
  const ScratchFolder folder;
  const std::string both = member("stale", "U8", "", 0, 1) + ',' + member("a", "U8", "", 1, 2) +
                           ',' + member("unlisted", "U8", "", 2, 3);
  folder.write("blobs/1", stored('{' + both + '}', "sau"));
  folder.write("blobs/2", index_of(R"("a":"one","stale":"./sub/two")"));
  folder.write("snapshot/sub/two", one_byte_file("stale", 'n'));
  std::filesystem::create_symlink("../blobs/1", folder / "snapshot/one");
  std::filesystem::create_symlink(
      "../blobs/2", folder / "snapshot/diffusion_pytorch_model.safetensors.index.json");
  const auto tensors = safetensors::load(folder / "snapshot", Device::cpu());
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(bytes_in(tensors.at("a")), "a");
  EXPECT_EQ(bytes_in(tensors.at("stale")), "n");
  EXPECT_EQ(bytes_in(tensors.at("unlisted")), "u");
}

TEST(SafetensorsFolder, GivesItsOneCheckpointAndNeverGuesses) {
  const ScratchFolder folder;
  const auto open = [&] { return Checkpoint(folder.path()); };
  EXPECT_TRUE(throws<FileError>(open, {"no safetensors file"}));
  folder.write("adapter.safetensors", one_byte_file("adapter", 1));
  folder.write("._adapter.safetensors", "a file manager's notes");
  EXPECT_TRUE(open().contains("adapter"));
  folder.write("other.safetensors", one_byte_file("other", 1));
  EXPECT_TRUE(throws<std::invalid_argument>(open, {"'adapter.safetensors' and 'other."}));
  folder.write("model.safetensors", one_byte_file("model", 1));
  EXPECT_TRUE(open().contains("model"));

  folder.write("part/model-00002-of-00002.safetensors", one_byte_file("half", 1));
  EXPECT_TRUE(throws<FileError>([&] { return Checkpoint(folder / "part"); }, {"but no index"}));
}

TEST(SafetensorsFuzz, SeededChangesKeepTheRules) {
  const std::vector<std::string> samples = {
      '{' + member("a", "F32", "2,4", 0, 32) + R"(,"__metadata__":{"k":"},"},)" +
          member("b", "F4", "16", 32, 40) + ',' + member("c", "I8", "0,3", 40, 40) + '}',
      R"({"metadata":{"n":"1","m":2},"weight_map":{"a":"./one","b":"in/.two","c":"one"}})"};
  const std::vector<std::string> words = {"0",
                                          "4",
                                          "-",
                                          ".",
                                          "/",
                                          "..",
                                          ",",
                                          "\"",
                                          "\\",
                                          "{",
                                          "}",
                                          "[",
                                          "]",
                                          "},",
                                          "\\u0000",
                                          "\xc2\x9b",
                                          "18446744073709551615",
                                          "4294967296,4294967296,"};
  std::mt19937 random(1);
  for (std::size_t run = 0; run != 3000; ++run) {
    std::string text = samples[run % 2];
    for (std::size_t change = 0; change != run / 2 % 3; ++change) {
      const std::size_t at = random() % text.size();
      const std::string copied = text.substr(random() % text.size(), random() % 60);
      text.replace(at, random() % 3, random() % 3 == 0 ? copied : words[random() % words.size()]);
    }
    LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(text.data()), text.size());
  }
}

}  // namespace
}  // namespace memlane::testing
