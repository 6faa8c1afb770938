// What sharing must get right on GPUs alone, on the fake driver: graphs, forks and pauses.
#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>

#include <memlane/detail/custody.hpp>
#include <memlane/detail/sharing.hpp>

#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "kit/throws.hpp"
#include "sharing/imports.hpp"

namespace memlane::testing {
namespace {

class SharingGpus : public FakeDriverTest {
 protected:
  void TearDown() override {
    exports_end_.await();
    FakeDriverTest::TearDown();
  }

  ExportsEnd exports_end_;
};

TEST_F(SharingGpus, MemoryOpensOnItsOwnGpuAndOnlyFromPages) {
  const Device gpu = Device::cuda(1);
  const DeviceMemory buffer(4096, gpu, {.pool = Pool(gpu)});
  buffer.fill(std::byte{3});
  const MemoryView view = through_socket(export_memory(buffer));
  EXPECT_EQ(view.device(), gpu);
  EXPECT_TRUE(is_all(view, 3));

  const DeviceMemory on_host(4096, gpu, {.pool = Pool(gpu, {.kind = MemoryKind::shared})});
  EXPECT_FALSE(on_host.is_device_accessible());
  view.copy_into(on_host);
  EXPECT_TRUE(is_all(through_socket(export_memory(on_host)), 3));

  const DeviceMemory plain(64, gpu, {.pool = Pool(gpu, {.move_pages = false})});
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return export_memory(plain); }, {"plain"}));
  EXPECT_TRUE(throws<std::invalid_argument>(
      [] { return export_memory(DeviceMemory(64, Device::cpu())); }, {"host memory", "'shared'"}));
}

TEST_F(SharingGpus, ManyPagesArriveInOrder) {
  const Pool pool(Device::cuda(0));
  constexpr std::size_t kParts = 80;
  const DeviceMemory buffer(kParts * 2 * kMiB, pool.device(), {.pool = pool});
  for (std::size_t part = 0; part < kParts; ++part) {
    buffer.fill(static_cast<std::byte>(part), part * 2 * kMiB, 64);
  }
  const auto loan = sharing::lend(buffer, true);
  const auto offset =
      static_cast<std::size_t>(buffer.data<char>() - static_cast<char*>(loan->pages));
  EXPECT_GE(loan->descriptors.size() * loan->page_bytes, buffer.size_bytes());
  const MemoryView view = through_socket(loan->handle);
  for (std::size_t part = 0; part < kParts; ++part) {
    EXPECT_TRUE(is_all(view.view(offset + part * 2 * kMiB, 64), static_cast<std::uint8_t>(part)));
  }
}

const Program kGraphEndsWithNoMemory("graph_ends_with_no_memory", [] {
  const Stream stream(Device::cuda(0));
  const DeviceMemory buffer(64, Device::cuda(0));
  MemoryView view = through_socket(export_memory(buffer), stream);
  Graph graph(stream);
  queue_fill(stream, view.data(), 8, 64);
  view.reset();
  if (!graph.end()) return 1;
  graph.launch(stream);
  const bool arrived = holds(stream, buffer.data(), 8, 64);
  Trial trial({Failing::allocation, true, true}, 1);
  const bool survived = trial.attempt([&] {
    graph.destroy_without_waiting();
    stream.synchronize();
  });
  return arrived && survived && !trial.struck().empty() ? 0 : 1;
});

TEST_F(SharingGpus, AGraphHoldsAnImportAndCanEndWithNoHostMemory) {
  EXPECT_TRUE(is_clean(kGraphEndsWithNoMemory.run()));
}

void expect_held_for_work_before_capture(const Stream& importer) {
  const Device gpu = importer.device();
  const Pool pool(gpu);
  const Stream exporter(gpu);
  MemoryView view = import_memory(
      export_memory(DeviceMemory(4 * kMiB, gpu, {.stream = exporter, .pool = pool})), importer);
  Stall stall(importer);
  queue_fill(importer, view.data(), 1, 4 * kMiB);
  {
    Graph graph(importer);
    view.reset();
    ASSERT_TRUE(graph.end());
    // The next capture neither suffers from the wait for that work, nor holds up the CPU's streams.
    Graph next(importer);
    graph.destroy_without_waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    detail::finish_cpu_streams();
    ASSERT_TRUE(next.end());
    next.destroy_without_waiting();
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Time for a wrong release.
  {
    const DeviceMemory next(4 * kMiB, gpu, {.stream = exporter, .pool = pool});
    next.fill(std::byte{2});
    EXPECT_TRUE(stall.is_holding());
    stall.release();
    importer.synchronize();
    EXPECT_TRUE(is_all(next, 2));
  }
  EXPECT_TRUE(eventually([&] { return pool.stats().live_blocks == 0; }));
}

TEST_F(SharingGpus, AViewThatIsDroppedInACaptureIsHeldForTheWorkFromBeforeIt) {
  const Stream owned(Device::cuda(0));
  expect_held_for_work_before_capture(owned);
  expect_held_for_work_before_capture(Stream::borrow(owned.device(), owned.native()));
}

TEST_F(SharingGpus, AnOwnerThatIsDroppedInACaptureGoesAfterItAndTheWorkBeforeIt) {
  const Stream stream(Device::cuda(0));
  auto owner = std::make_shared<char>();
  const std::weak_ptr<char> held = owner;
  Stall stall(stream);
  Graph graph(stream);
  detail::hold_for_stream(std::move(owner), stream);
  ASSERT_TRUE(graph.end());
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Time for a wrong release.
  EXPECT_FALSE(held.expired());
  stall.release();
  EXPECT_TRUE(eventually([&] { return held.expired(); }));
}

TEST_F(SharingGpus, AnExportMayOutliveItsBuffersBareStream) {
  const Device gpu = Device::cuda(0);
  const Pool pool(gpu);
  for (const bool is_remote : {true, false}) {
    std::optional<ForeignStream> foreign(gpu);
    const Stream bare = Stream::borrow(gpu, foreign->handle());
    DeviceMemory buffer(4 * kMiB, gpu, {.name = "sent", .stream = bare, .pool = pool});
    const std::string handle = export_memory(buffer);
    MemoryView view = is_remote ? through_socket(handle) : import_memory(handle);
    Stall stall(bare);
    queue_fill(bare, buffer.data(), 1, 4 * kMiB);
    buffer.reset();
    foreign.reset();
    view.reset();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Time for a wrong release.
    const DeviceMemory next(4 * kMiB, gpu, {.stream = Stream(gpu), .pool = pool});
    next.fill(std::byte{2});
    stall.release();
    EXPECT_TRUE(eventually([&] { return pool.stats().live_blocks == 1; }));
    EXPECT_TRUE(is_all(next, 2));
  }
}

TEST_F(SharingGpus, DroppingImportsRuinsNoCaptureOfAnotherThread) {
  const Device gpu = Device::cuda(0);
  const Pool pool(gpu);
  const Stream owned(gpu);
  for (const Stream& stream : {owned, Stream::borrow(gpu, owned.native())}) {
    std::vector<MemoryView> views(300);
    for (MemoryView& view : views) {
      view = import_memory(export_memory(DeviceMemory(256, gpu, {.pool = pool})), stream);
    }
    std::atomic<std::size_t> dropped{0};
    const std::jthread dropper([&] {
      for (MemoryView& view : views) {
        view.reset();
        ++dropped;
        std::this_thread::yield();
      }
    });
    while (dropped != views.size()) {
      Graph graph(stream, CaptureMode::thread_local_only);
      EXPECT_TRUE(graph.end());
      // The driver gives no way to use a graph's handle while another thread destroys it.
      for (const std::size_t seen = dropped; dropped == seen && seen != views.size();) {
        std::this_thread::yield();
      }
      graph.destroy_without_waiting();
    }
    EXPECT_TRUE(eventually([&] {
      Stream(gpu).synchronize();  // The driver lets go of a graph's objects at a wait.
      return pool.stats().live_blocks == 0;
    }));
  }
}

TEST_F(SharingGpus, AForkedChildGetsACopyOfGpuMemory) {
  const DeviceMemory buffer(4096, Device::cuda(0), {.pool = Pool(Device::cuda(0))});
  buffer.fill(std::byte{6});
  const std::string handle = export_memory(buffer);
  EXPECT_TRUE(is_clean(run_forked([&] {
    EXPECT_TRUE(throws<DeviceUnavailable>([&] { return import_memory(handle); }, {"forked"}));
    const MemoryView copy = sharing::import_copy(handle);
    EXPECT_EQ(std::count(copy.data<char>(), copy.data<char>() + copy.size_bytes(), 6), 4096);
  })));
}

TEST_F(SharingGpus, OnlyALentBlockIsKeptFromPausingAndPlainMemoryHasNoLoan) {
  const Pool pool(Device::cuda(0));
  const DeviceMemory buffer(4096, pool.device(), {.pool = pool});
  auto loan = sharing::lend(buffer, false);
  EXPECT_TRUE(throws<std::logic_error>([&] { return pool.pause(); }, {"another process"}));
  loan.reset();
  pool.pause();
  pool.resume();

  const Pool whole(pool.device(), {.pass_through = true});
  const DeviceMemory plain(4096, pool.device(), {.pool = whole});
  EXPECT_EQ(sharing::lend(plain, true), nullptr);
  EXPECT_EQ(sharing::allocation_under(plain.view(512, 512)), plain.data());
}

TEST_F(SharingGpus, ExportedMemoryIsNotPausedAndPausedMemoryIsNotExported) {
  const Pool pool(Device::cuda(0));
  const DeviceMemory buffer(4 * kMiB, pool.device(), {.pool = pool});
  buffer.fill(std::byte{5});
  const std::string handle = export_memory(buffer.view(8, 8));
  EXPECT_TRUE(throws<std::logic_error>([&] { return pool.pause(); }, {"another process"}));
  EXPECT_TRUE(revoke_export(handle));
  pool.pause();
  EXPECT_TRUE(throws<std::logic_error>([&] { return export_memory(buffer); }, {"paused"}));
  pool.resume();
  EXPECT_TRUE(is_all(through_socket(export_memory(buffer)), 5));
}

}  // namespace
}  // namespace memlane::testing
