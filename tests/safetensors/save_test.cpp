// Saving: the bytes written, and what is left when it does not finish.
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include <memlane/error.hpp>

#include "kit/faults.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"
#include "safetensors/scratch_folder.hpp"

namespace memlane::testing {
namespace {

using safetensors::Entry;

DeviceMemory holding(const std::string& bytes, const Device& device) {
  DeviceMemory memory(bytes.size(), device);
  memory.copy_from_host(bytes);
  return memory;
}

/// "a", "b" and so on, each with 100 bytes of `value`.
std::vector<Entry> lettered(char count, char value, const Device& device = Device::cpu()) {
  std::vector<Entry> entries;
  for (char name = 'a'; name != 'a' + count; ++name) {
    entries.push_back({{name}, holding(std::string(100, value), device), "U8", {100}});
  }
  return entries;
}

/// The one byte that each tensor is full of, in order.
std::string values_at(const std::filesystem::path& path) {
  std::string values;
  for (const auto& [name, tensor] : safetensors::load(path, Device::cpu())) {
    const std::string bytes = bytes_in(tensor);
    values += bytes == std::string(100, bytes[0]) ? bytes[0] : '?';
  }
  return values;
}

std::vector<std::string> names_within(const ScratchFolder& folder) {
  std::vector<std::string> names;
  for (const auto& [name, bytes] : folder.contents()) names.push_back(name);
  return names;
}

class SafetensorsSave : public BackendTest {
 protected:
  ScratchFolder folder_;
};
MEMLANE_TEST_ON(SafetensorsSave, every_backend());

TEST_P(SafetensorsSave, WritesTheFormatWithEveryTensorAligned) {
  const AnyTensor scalar(holding("1234", device()), std::vector<std::size_t>{},
                         ElementType::float32);
  const AnyTensor empty({0, 2}, ElementType::int16, device());
  safetensors::save(
      {{"q\"", holding("abc", Device::cpu()), "F6_E2M3", {4}}, {"e", empty}, {"s", scalar}},
      folder_ / "m", {.metadata = {{"k", "v\n"}}});
  std::string json = R"({"__metadata__":{"k":"v\n"},)" + member("s", "F32", "", 0, 4) + ',' +
                     member("e", "I16", "0,2", 4, 4) + ',' + member("q\\\"", "F6_E2M3", "4", 4, 7) +
                     '}';
  json.append(-json.size() % 8, ' ');
  EXPECT_EQ(folder_.contents(),
            (std::map<std::string, std::string>{{"m", stored(json, "1234abc")}}));
}

TEST_P(SafetensorsSave, PacksAnyStrides) {
  const std::string data = seeded_bytes(kMiB, 1);
  const DeviceMemory memory = holding(data, device());
  const std::map<std::string, StridedView> views = {
      {"transposed", {memory, 2, {{30, 2}, {50, 60}}}},
      {"long rows", {memory, 2, {{3, 300'000}, {140'000, 2}}}},
      {"repeated", {memory, 2, {{1100, 0}, {32'000, 2}}}},  // More than the scratch holds.
      {"thinned", {memory.view(1, 1000), 2, {{7, 100}, {5, 6}}}},
  };
  std::vector<Entry> entries;
  entries.reserve(views.size());
  for (const auto& [name, view] : views) entries.emplace_back(name, view, ElementType::float16);
  safetensors::save(entries, folder_ / "m");

  const auto tensors = safetensors::load(folder_ / "m", Device::cpu());
  for (const auto& [name, view] : views) {
    std::string expected(view.size_bytes(), '\0');
    view.copy_to_host(expected);
    EXPECT_TRUE(bytes_in(tensors.at(name)) == expected) << name;
    EXPECT_EQ(tensors.at(name).extent(1), view.axes()[1].extent);
  }
}

TEST_P(SafetensorsSave, ReplacesShardsAndLeavesOtherFilesAlone) {
  folder_.write("model-best.safetensors", "mine");
  safetensors::save(lettered(2, 'w', device()), folder_ / "model.safetensors");
  safetensors::save(lettered(5, 'x', device()), folder_.path(), {.max_shard_bytes = 200});
  EXPECT_EQ(values_at(folder_.path()), "xxxxx");
  EXPECT_EQ(safetensors::Checkpoint(folder_.path()).files().size(), 3);
  for (const char value : {'y', 'z'}) {  // The second has the first's names.
    safetensors::save(lettered(2, value, device()), folder_.path(), {.max_shard_bytes = 1});
    EXPECT_EQ(values_at(folder_.path()), std::string(2, value));
    EXPECT_EQ(names_within(folder_),
              (std::vector<std::string>{"model-00001-of-00002.safetensors",
                                        "model-00002-of-00002.safetensors",
                                        "model-best.safetensors", "model.safetensors.index.json"}));
  }
}

TEST_P(SafetensorsSave, RemovesOnlyShardsThatASaveCouldHaveNamed) {
  folder_.write("model-00001-of-00002.new.safetensors", "mine");
  folder_.write("model-00001-of-00002.newer.safetensors", "mine");
  folder_.write("model-00001-of-00002.new1234567890.safetensors", "a killed save's");
  safetensors::save(lettered(1, 'x', device()), folder_.path(), {.max_shard_bytes = 1});
  EXPECT_EQ(names_within(folder_),
            (std::vector<std::string>{
                "model-00001-of-00001.safetensors", "model-00001-of-00002.new.safetensors",
                "model-00001-of-00002.newer.safetensors", "model.safetensors.index.json"}));
}

TEST_P(SafetensorsSave, FollowsEarlierWorkAndChangesNothingIfCancelled) {
  const Stream stream(device());
  const std::vector<Entry> entries = lettered(1, 'x', device());
  safetensors::save(entries, folder_ / "m");
  const auto before = folder_.contents();
  Stall stall(stream);
  queue_fill(stream, entries[0].memory.data(), 'y', 100);

  std::stop_source stop;
  safetensors::SaveOptions options{.stream = stream, .stop = stop.get_token(), .background = true};
  const Task one = safetensors::save_async(entries, folder_ / "m", options);
  options.max_shard_bytes = 1;
  const Task sharded = safetensors::save_async(entries, folder_ / "new", options);
  stop.request_stop();
  EXPECT_TRUE(throws<Cancelled>([&] { one.wait(); }));
  EXPECT_TRUE(throws<Cancelled>([&] { sharded.wait(); }));
  EXPECT_EQ(folder_.contents(), before);

  const Task kept =
      safetensors::save_async(entries, folder_ / "m", {.stream = stream, .background = true});
  stall.release();
  kept.wait();
  EXPECT_EQ(kept.bytes_done(), 100);
  EXPECT_EQ(values_at(folder_ / "m"), "y");
}

TEST_P(SafetensorsSave, IsWholeOrNothingWhenAnAllocationFails) {
  const ScratchFolder folder(kFolderInMemory);
  const std::vector<Entry> before = lettered(2, 'x');
  const std::vector<Entry> after = lettered(2, 'y', device());
  const safetensors::SaveOptions options{.max_shard_bytes = 100};
  safetensors::save(before, folder.path(), options);
  const auto contents = folder.contents();
  sweep(
      {.what = Failing::allocation, .on_every_thread = !on_gpu()},
      [&](Trial& trial) {
        if (!trial.attempt([&] { safetensors::save(after, folder.path(), options); })) {
          EXPECT_EQ(folder.contents(), contents);
          return;
        }
        EXPECT_EQ(values_at(folder.path()), "yy");
        safetensors::save(before, folder.path(), options);
      },
      on_gpu() ? 100 : SIZE_MAX);
}

TEST(SafetensorsSaveFaults, RefusesBadEntriesBeforeTouchingAnything) {
  const ScratchFolder folder;
  const DeviceMemory four = holding("1234", Device::cpu());
  const Entry good("w", four, "U8", {4});
  const std::vector<std::pair<std::vector<Entry>, const char*>> cases = {
      {{good, good}, "'w' is given twice"},
      {{{"w", four, "F32", {2}}}, "'w' is F32[2], which takes 8 bytes"},
      {{{"w", four, "f32", {1}}}, "'w' has the unknown dtype"},
      {{{"w", four, ElementType::uint8, {{3, 2}}}}, "'w' spans 5 bytes"},
      {{{"w\n", four, "U8", {4}}}, "control character"},
      {{{"w\xff", four, "U8", {4}}}, "not UTF-8"},
      {{{"__metadata__", four, "U8", {4}}}, "keeps for metadata"},
  };
  for (const auto& each : cases) {
    EXPECT_TRUE(throws<std::invalid_argument>(
        [&] { safetensors::save(each.first, folder / "new", {.max_shard_bytes = 9}); },
        {"/new'", each.second}));
  }
  EXPECT_TRUE(throws<std::invalid_argument>(
      [&] { safetensors::save({good}, folder / "m.safetensors", {.max_shard_bytes = 9}); }));
  EXPECT_TRUE(throws<FileError>([&] { safetensors::save({good}, folder.path()); }));
  EXPECT_TRUE(throws<FileError>([&] { safetensors::save({good}, folder / "none/m"); }, {"none/m"}));
  EXPECT_TRUE(folder.contents().empty());
}

TEST(SafetensorsSaveFaults, KeepsTheOldFileWhenThereIsNoRoomOrTheProcessDies) {
  const ScratchFolder folder;
  safetensors::save(lettered(1, 'x'), folder / "m");
  const auto before = folder.contents();
  EXPECT_TRUE(is_clean(run_forked([&] {
    const rlimit limit = {kMiB, kMiB};
    std::signal(SIGXFSZ, SIG_IGN);
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    const AnyTensor large({2 * kMiB}, ElementType::uint8, Device::cpu());
    EXPECT_TRUE(throws<FileError>(
        [&] {
          safetensors::save({{"large", large}}, folder / "m");
        },
        {"/m'", "'large'"}));
  })));
  EXPECT_EQ(folder.contents(), before);

  const Outcome killed = run_forked([&] {
    const Stream stream(Device::cpu());
    const Stall stall(stream);
    const Task task = safetensors::save_async(lettered(1, 'y'), folder / "m", {.stream = stream});
    std::raise(SIGKILL);
  });
  EXPECT_EQ(killed.status, 128 + SIGKILL);
  EXPECT_EQ(folder.contents(), before);
}

TEST(SafetensorsSaveFaults, RefusesToWaitForItsOwnStream) {
  const ScratchFolder folder;
  const Outcome outcome = run_forked([&] {
    const Stream stream(Device::cpu());
    stream.enqueue([&] {
      EXPECT_TRUE(throws<std::logic_error>(
          [&] { safetensors::save(lettered(1, 'x'), folder / "m", {.stream = stream}); }));
    });
    stream.synchronize();
  });
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_TRUE(folder.contents().empty());
}

TEST(SafetensorsSaveFaults, KeepsPermissionsAndReplacesALinkRatherThanItsTarget) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const fs::perms rights = fs::perms::owner_all | fs::perms::group_write;
  fs::permissions(folder.write("blob", "old"), rights);
  fs::create_symlink("blob", folder / "m");
  safetensors::save(lettered(1, 'x'), folder / "m");
  EXPECT_EQ(fs::symlink_status(folder / "m").permissions(), rights);
  EXPECT_EQ(folder.contents().at("blob"), "old");
}

TEST(SafetensorsSaveFaults, NeverShowsAReaderShardsOfTwoSaves) {
  const ScratchFolder folder(kFolderInMemory);
  const auto save_often = [&](char value) {
    for (int round = 0; round != 8; ++round) {
      safetensors::save(lettered(4, value), folder.path(), {.max_shard_bytes = 100});
    }
  };
  save_often('w');
  std::atomic<int> saving = 2;
  const auto save_beside = [&](char value) {
    save_often(value);
    --saving;
  };
  const std::jthread one(save_beside, 'x');
  const std::jthread other(save_beside, 'y');
  while (saving != 0) {
    try {
      const std::string values = values_at(folder.path());
      EXPECT_EQ(values, std::string(4, values[0]));
    } catch (const FileError&) {
      // It was told of the change.
    }
  }
  EXPECT_EQ(folder.contents().size(), 5);
}

}  // namespace
}  // namespace memlane::testing
