// Loading, from files that are written by hand.
#include <chrono>
#include <random>

#include <memlane/error.hpp>

#include "kit/faults.hpp"
#include "kit/graph.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"
#include "safetensors/scratch_folder.hpp"

namespace memlane::testing {
namespace {

using safetensors::Slice;

/// A file of "t0", "t1" and so on, none of them aligned.
struct ByteTensors {
  explicit ByteTensors(const std::vector<std::size_t>& sizes) {
    std::string json;
    std::string data;
    for (const std::size_t size : sizes) {
      json += (json.empty() ? '{' : ',') + member("t" + std::to_string(bytes.size()), "U8",
                                                  std::to_string(size), data.size(),
                                                  data.size() + size);
      data += bytes.emplace_back(seeded_bytes(size, bytes.size()));
    }
    json += json.size() % 2 == 0 ? "}" : "} ";
    path = folder.write("m.safetensors", stored(json, data));
  }

  [[nodiscard]] bool are_in(const safetensors::Tensors& tensors) const {
    for (std::size_t at = 0; at != bytes.size(); ++at) {
      if (bytes_in(tensors.at("t" + std::to_string(at))) != bytes[at]) return false;
    }
    return tensors.size() == bytes.size();
  }

  ScratchFolder folder;
  std::vector<std::string> bytes;
  std::filesystem::path path;
};

/// The elements of two bytes that `slices`, one for each axis, take.
std::string model_slice(std::string_view data, std::span<const std::size_t> shape,
                        std::span<const Slice> slices) {
  if (shape.empty()) return std::string(data);
  std::string kept;
  const std::size_t row = data.size() / shape[0];
  for (std::size_t at = slices[0].begin; at < *slices[0].end; at += slices[0].step) {
    kept += model_slice(data.substr(at * row, row), shape.subspan(1), slices.subspan(1));
  }
  return kept;
}

class SafetensorsLoad : public BackendTest {
 protected:
  static void expect_slice(const std::vector<std::size_t>& shape,
                           const std::vector<Slice>& slices) {
    std::size_t bytes = 2;
    std::string extents;
    for (const std::size_t extent : shape) {
      bytes *= extent;
      extents += (extents.empty() ? "" : ",") + std::to_string(extent);
    }
    const std::string data = seeded_bytes(bytes, 5);
    const ScratchFolder folder;
    const std::string json =
        member("pad", "U8", "", 0, 1) + ',' + member("w", "F16", extents, 1, 1 + bytes);
    const auto path = folder.write("m", stored('{' + json + '}', 'p' + data));
    const auto [tensors, task] =
        safetensors::load_async(path, device(), {.slices = {{"w", slices}}});
    task.wait();
    const std::string expected = model_slice(data, shape, slices);
    EXPECT_TRUE(bytes_in(tensors.at("w")) == expected) << "of [" << extents << "]";
    EXPECT_EQ(task.size_bytes(), 1 + expected.size());
  }
};
MEMLANE_TEST_ON(SafetensorsLoad, every_backend());

TEST_P(SafetensorsLoad, GivesEveryByteInBuffersOfTheirOwn) {
  const ByteTensors file({3, 0, 33 * kMiB + 1, 70'001, 2 * kMiB, 1});  // More than one batch.
  const Pool pool(device());
  auto [tensors, task] = safetensors::load_async(file.path, device(), {.pool = pool});
  task.wait();
  EXPECT_TRUE(file.are_in(tensors));
  EXPECT_EQ(task.bytes_done(), 35 * kMiB + 70'006);
  EXPECT_EQ(pool.stats().live_bytes, task.size_bytes());
  EXPECT_EQ(tensors.at("t3").name(), "t3");
  EXPECT_EQ(tensors.at("t3").device(), device());
  tensors.erase("t2");
  EXPECT_EQ(pool.stats().live_bytes, 2 * kMiB + 70'005);
}

TEST_P(SafetensorsLoad, KeepsSmallElementsPacked) {
  const ScratchFolder folder;
  const std::string json = member("four", "F4", "2,4", 0, 4) + ',' +
                           member("odd", "F4", "2,3", 4, 7) + ',' +
                           member("six", "F6_E3M2", "2,4", 7, 13);
  const auto tensors =
      safetensors::load(folder.write("m", stored('{' + json + '}', "ffffooossssss")), device(),
                        {.slices = {{"six", {{.begin = 1}}}}});
  EXPECT_EQ(tensors.at("four").element_type(), ElementType::float4_e2m1fn_x2);
  EXPECT_EQ(tensors.at("four").shape(), (std::vector<std::size_t>{2, 2}));
  EXPECT_EQ(tensors.at("odd").shape(), std::vector<std::size_t>{3});
  EXPECT_EQ(bytes_in(tensors.at("odd")), "ooo");
  EXPECT_EQ(tensors.at("six").shape(), (std::vector<std::size_t>{1, 3}));
}

TEST_P(SafetensorsLoad, TakesAnySlice) {
  std::mt19937 random(3);
  for (int round = 0; round != 60; ++round) {
    std::vector<std::size_t> shape(1 + random() % 4);
    std::vector<Slice> slices;
    for (std::size_t& extent : shape) {
      extent = 1 + random() % 9;
      const std::size_t begin = random() % 2 * (random() % extent);
      const std::size_t end = extent - random() % 2 * (random() % (extent - begin + 1));
      slices.push_back({slices.size(), begin, end, 1 + random() % 2 * (random() % 4)});
    }
    expect_slice(shape, slices);
  }
  expect_slice({5, 6000}, {{0, 1, 5, 2}, {1, 100, 3000}});         // Runs that are read alone.
  expect_slice({1100, 32768}, {{0, 0, 1100}, {1, 32700, 32768}});  // More than the scratch holds.
  std::vector<Slice> every_axis;
  while (every_axis.size() != 10) every_axis.push_back({every_axis.size(), 0, 3, 2});
  expect_slice(std::vector<std::size_t>(10, 3), every_axis);
}

TEST_P(SafetensorsLoad, TakesOnlyTheNamesAndRefusesBadOnes) {
  const ByteTensors file({4, 5, 6});
  const safetensors::Checkpoint checkpoint(file.path);
  using Names = std::vector<std::string>;
  const auto some = checkpoint.load(device(), {.names = Names{"t2", "t0", "t2"}});
  ASSERT_EQ(some.size(), 2);
  EXPECT_EQ(bytes_in(some.at("t2")), file.bytes[2]);
  EXPECT_TRUE(checkpoint.load(device(), {.names = Names{}}).empty());

  const auto with = [&](const safetensors::LoadOptions& options) {
    return [&, options] { return checkpoint.load(device(), options); };
  };
  EXPECT_TRUE(throws<std::out_of_range>(with({.names = Names{"x"}}), {"m.safetensors", "'x'"}));
  EXPECT_TRUE(throws<std::out_of_range>(with({.slices = {{"t1", {{.end = 6}}}}}), {"'t1'", "[5]"}));
  EXPECT_TRUE(throws<std::out_of_range>(with({.slices = {{"t1", {{.axis = 1}}}}}), {"no axis 1"}));
  EXPECT_TRUE(throws<std::invalid_argument>(with({.slices = {{"t1", {{.step = 0}}}}}), {"zero"}));
  EXPECT_TRUE(throws<std::invalid_argument>(with({.names = Names{"t0"}, .slices = {{"t1", {}}}}),
                                            {"'t1'", "not among"}));
}

TEST_P(SafetensorsLoad, FailsIfTheFileChangesMeanwhile) {
  namespace fs = std::filesystem;
  const std::vector<std::pair<std::function<void(const ByteTensors&)>, const char*>> changes = {
      {[](const auto& file) { fs::resize_file(file.path, fs::file_size(file.path) - 1); }, "'t1'"},
      {[](const auto& file) {
         const auto time = fs::last_write_time(file.path);
         file.folder.write("m.safetensors", file.folder.contents().at("m.safetensors"));
         fs::last_write_time(file.path, time + std::chrono::milliseconds(1));
       },
       "'t0'"},
      {[](const auto& file) { fs::rename(file.folder.write("new", stored("{}")), file.path); },
       "'t0'"},
  };
  for (const auto& [change, tensor] : changes) {
    const ByteTensors file({100, 200});
    const safetensors::Checkpoint checkpoint(file.path);
    const Stream stream(device());
    Stall stall(stream);
    const auto loading = checkpoint.load_async(device(), {.stream = stream, .background = true});
    change(file);
    stall.release();
    EXPECT_TRUE(
        throws<FileError>([&] { loading.task.wait(); }, {"m.safetensors' changed", tensor}));
    EXPECT_TRUE(throws<FileError>([&] { return checkpoint.load(device()); }, {"changed", tensor}));
  }
}

TEST_P(SafetensorsLoad, CanBeCancelled) {
  const ByteTensors file({100, 200});
  const Stream stream(device());
  Stall stall(stream);
  std::stop_source stop;
  const safetensors::LoadOptions options{
      .stream = stream, .stop = stop.get_token(), .background = true};
  const auto loading = safetensors::load_async(file.path, device(), options);
  EXPECT_FALSE(loading.task.ready());
  stop.request_stop();
  EXPECT_TRUE(throws<Cancelled>([&] { loading.task.wait(); }));
  EXPECT_TRUE(throws<Cancelled>([&] { return safetensors::load(file.path, device(), options); }));
  EXPECT_TRUE(stall.is_holding());
}

TEST_P(SafetensorsLoad, GivesEverythingBackWhenMemoryRunsOut) {
  const ByteTensors file({33 * kMiB, 20 * kMiB});
  const Pool pool(device(), {.limit = 48 * kMiB});
  EXPECT_TRUE(
      throws<OutOfMemory>([&] { return safetensors::load(file.path, device(), {.pool = pool}); },
                          {"m.safetensors", "'t1'"}));
  EXPECT_EQ(pool.stats().live_bytes, 0);
}

TEST_P(SafetensorsLoad, LeavesACaptureValid) {
  if (!on_gpu()) return;
  const ByteTensors file({100});
  const Stream stream(device());
  Graph graph(stream);
  EXPECT_TRUE(throws<CaptureError>(
      [&] { return safetensors::load(file.path, device(), {.stream = stream}); }));
  EXPECT_TRUE(graph.end());
}

TEST_P(SafetensorsLoad, LeaksNothingWhenAnAllocationFails) {
  const ByteTensors file({100, 0, 300});
  file.folder.write("model.safetensors.index.json", R"({"weight_map":{"t0":"m.safetensors"}})");
  const Pool pool(device());
  const safetensors::LoadOptions options{.pool = pool};
  ASSERT_TRUE(file.are_in(safetensors::load(file.folder.path(), device(), options)));
  const std::size_t descriptors = count_descriptors();
  sweep({Failing::allocation}, [&](Trial& trial) {
    safetensors::Tensors tensors;
    if (trial.attempt(
            [&] { tensors = safetensors::load(file.folder.path(), device(), options); })) {
      EXPECT_TRUE(file.are_in(tensors));
    }
    tensors.clear();
    EXPECT_EQ(pool.stats().live_bytes, 0);
    EXPECT_TRUE(eventually([&] { return count_descriptors() <= descriptors; }));
  });
}

}  // namespace
}  // namespace memlane::testing
