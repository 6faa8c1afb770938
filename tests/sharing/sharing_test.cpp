// Imports go through the socket although the exporter is this process. What needs real processes is
// in tests/python/sharing.
#include <memlane/sharing.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <optional>
#include <thread>

#include <memlane/detail/custody.hpp>
#include <memlane/detail/sharing.hpp>
#include <memlane/memlane.hpp>

#include "device/cpu/cpu_backend.hpp"
#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"
#include "sharing/connection.hpp"
#include "sharing/importer.hpp"
#include "transfer/fault_checks.hpp"

namespace memlane::testing {
namespace {

namespace sharing = detail::sharing;

MemoryView through_socket(const std::string& handle, const Stream& stream = {}) {
  return sharing::import_remote(sharing::decode(handle), stream);
}

::testing::AssertionResult is_all(const MemoryView& view, std::uint8_t value) {
  return holds(view.stream(), view.data(), value, view.size_bytes());
}

std::size_t open_sockets() {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_since;
    count += entry.is_socket(closed_since) ? 1 : 0;
  }
  return count;
}

/// Other threads let go of exports, and later tests count the driver's objects and reuse addresses.
/// The exporter closes a connection last, after it has dropped all that this held.
class ExportsEnd {
 public:
  ExportsEnd() {
    const Pool pool(Device::cpu(), {.kind = MemoryKind::shared});
    revoke_export(export_memory(DeviceMemory(0, Device::cpu(), {.pool = pool})));
    sockets_ = open_sockets();
  }

  void await() const {
    detail::finish_cpu_streams();
    EXPECT_TRUE(eventually([&] { return open_sockets() == sockets_; }));
  }

 private:
  std::size_t sockets_;
};

class Sharing : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    if (on_gpu() && !on_fake_driver()) GTEST_SKIP() << "a real GPU is tested with real processes";
    pool_.emplace(device(), PoolOptions{.kind = kind()});
  }

  void TearDown() override {
    if (pool_) {
      EXPECT_TRUE(is_freed());
      exports_end_.await();
    }
    BackendTest::TearDown();
  }

  DeviceMemory filled(std::size_t bytes, std::uint8_t value) {
    DeviceMemory buffer(bytes, device(), {.name = "weights", .pool = pool_});
    buffer.fill(std::byte{value});
    return buffer;
  }
  [[nodiscard]] std::size_t live() const { return pool_->stats().live_blocks; }
  [[nodiscard]] bool is_freed() const {
    return eventually([&] { return live() == 0; });
  }

  ExportsEnd exports_end_;
  std::optional<Pool> pool_;
};

TEST_P(Sharing, NeighboursAndASliceKeepTheirOwnBytes) {
  const DeviceMemory first = filled(1000, 1);
  const DeviceMemory second = filled(3000, 2);
  second.fill(std::byte{3}, 701, 99);
  const MemoryView one = through_socket(export_memory(first));
  const MemoryView slice = through_socket(export_memory(second.view(701, 99)));
  EXPECT_NE(one.data(), first.data());
  EXPECT_EQ(one.name(), "weights");
  EXPECT_EQ(one.kind(), kind());
  EXPECT_EQ(one.size_bytes(), 1000U);
  EXPECT_EQ(slice.size_bytes(), 99U);
  EXPECT_TRUE(is_all(one, 1));
  EXPECT_TRUE(is_all(slice, 3));
  EXPECT_EQ(slice.data<char>() - one.data<char>(), second.data<char>() + 701 - first.data<char>());
  slice.fill(std::byte{2});
  EXPECT_TRUE(is_all(second, 2));
  EXPECT_TRUE(through_socket(export_memory(first.view(5, 0))).empty());
}

TEST_P(Sharing, TheBlockIsHeldByTheHandleThenTheViewThenItsWork) {
  const Stream stream(device());
  const std::string handle = export_memory(filled(5 * kMiB + 1, 4));
  EXPECT_EQ(live(), 1U);
  MemoryView view = through_socket(handle, stream);
  EXPECT_TRUE(is_all(view, 4));
  Stall stall(stream);
  queue_fill(stream, view.data(), 5, view.size_bytes());
  view.reset();
  EXPECT_TRUE(is_all(through_socket(export_memory(filled(8, 6))), 6));
  EXPECT_TRUE(eventually([&] { return live() == 1; }));
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  EXPECT_TRUE(is_freed());
}

TEST_P(Sharing, ExportWaitsForQueuedWork) {
  DeviceMemory buffer = filled(4096, 1);
  buffer.set_stream(Stream(device()));
  buffer.stream().enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
  queue_fill(buffer.stream(), buffer.data(), 2, 4096);
  EXPECT_TRUE(is_all(through_socket(export_memory(buffer)), 2));
}

TEST_P(Sharing, AnImportCanBePassedOnAndComeHome) {
  DeviceMemory buffer = filled(4096, 7);
  const char* address = buffer.data<char>();
  const std::string handle = export_memory(through_socket(export_memory(buffer)).view(10, 20));
  buffer.reset();
  MemoryView home = import_memory(handle);
  EXPECT_EQ(home.data(), address + 10);
  EXPECT_TRUE(is_all(home, 7));
  home.reset();
  EXPECT_TRUE(is_freed());
}

TEST_P(Sharing, BadHandlesAreRefusedAndLoseNothing) {
  const std::string handle = export_memory(filled(64, 8));
  for (std::size_t at = 0; at < handle.size(); ++at) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { return import_memory(handle.substr(0, at)); },
                                              {"import_memory", "a whole one has 32"}));
    std::string forged = handle;
    forged[at] ^= 2;
    const char* cause = at < 7    ? "not one of"
                        : at == 7 ? "version 3"
                        : at < 16 ? "ended"
                                  : "altered";
    EXPECT_TRUE(throws<std::invalid_argument>([&] { return through_socket(forged); }, {cause}));
  }
  const Stream elsewhere(on_gpu() ? Device::cuda(1) : Device::cpu());
  if (on_gpu()) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { return through_socket(handle, elsewhere); }));
  }
  EXPECT_TRUE(is_all(through_socket(handle), 8));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return through_socket(handle); }, {"opened"}));
  EXPECT_FALSE(revoke_export(handle));
  EXPECT_TRUE(revoke_export(export_memory(filled(64, 9))));
  EXPECT_TRUE(is_freed());
}

TEST_P(Sharing, DescriptorsPassOnlyForWhatWasExported) {
  const std::string bytes = export_memory(filled(64, 1));
  const sharing::Handle handle = sharing::decode(bytes);
  const auto line = sharing::Connection::to(handle.exporter);
  const std::uint64_t lease = line->new_lease();
  const auto is_refused = [&](std::uint64_t page) {
    return throws<std::invalid_argument>(
        [&] { return line->ask({.ask = sharing::Ask::page, .lease = lease, .offset = page}); });
  };
  EXPECT_TRUE(is_refused(0));
  line->ask({.ask = sharing::Ask::hold, .ticket = handle.ticket, .lease = lease});
  EXPECT_TRUE(is_refused(1));
  EXPECT_TRUE(throws<DeviceError>(
      [&] { return line->ask({.ask = sharing::Ask::pass_on, .lease = lease, .bytes = 65}); }));
  line->release(lease);
  EXPECT_TRUE(revoke_export(bytes));
}

TEST_P(Sharing, ALoanOpensOftenAndNeverShowsOlderPages) {
  const auto lend_and_open = [&](std::uint8_t value) {
    const DeviceMemory buffer = filled(4 * kMiB, value);
    auto loan = sharing::lend(buffer, false);
    const std::string handle = loan->handle;
    const auto offset =
        static_cast<std::size_t>(buffer.data<char>() - static_cast<char*>(loan->pages));
    EXPECT_TRUE(is_all(through_socket(handle).view(offset, 4 * kMiB), value));
    MemoryView view = through_socket(handle).view(offset, 4 * kMiB);
    loan.reset();
    EXPECT_TRUE(throws<std::invalid_argument>([&] { return through_socket(handle); }));
    return view;
  };
  const MemoryView older = lend_and_open(1);
  device().default_stream().synchronize();
  pool_->trim();
  EXPECT_TRUE(is_all(lend_and_open(2), 2));
}

TEST_P(Sharing, BlocksOfOnePageShareALoanWhoseDescriptorEndsWithTheLast) {
  const DeviceMemory first = filled(1000, 1);
  const DeviceMemory second = filled(1000, 2);
  const std::ptrdiff_t before = open_descriptors();
  auto one = sharing::lend(first, true);
  auto other = sharing::lend(second, true);
  EXPECT_EQ(one->handle, other->handle);
  ASSERT_EQ(other->descriptors.size(), 1U);
  EXPECT_EQ(open_descriptors(), before + 1);
  one.reset();

  // Opened as by a receiver that knows only the descriptor.
  const auto offset =
      static_cast<std::size_t>(second.data<char>() - static_cast<char*>(other->pages));
  sharing::Offer taken(sharing::Offer(second, false).description);
  taken.pages = {{.bytes = other->page_bytes}};
  taken.description.offset = offset;
  taken.descriptors = {std::make_shared<detail::Descriptor>(dup(other->descriptors[0]))};
  EXPECT_TRUE(is_all(sharing::map_adopted(taken), 2));
  taken.descriptors.clear();

  EXPECT_TRUE(is_all(through_socket(other->handle).view(offset, 1000), 2));
  other.reset();
  EXPECT_TRUE(eventually([&] { return open_descriptors() == before; }));
}

TEST_P(Sharing, ACopyIsOnTheHostAndUsesTheHandleUp) {
  const DeviceMemory buffer = filled(3 * kMiB, 4);
  const std::string handle = export_memory(buffer.view(5, 2 * kMiB));
  const MemoryView copy = sharing::import_copy(handle);
  buffer.fill(std::byte{5});
  EXPECT_EQ(copy.device(), Device::cpu());
  EXPECT_EQ(copy.name(), "weights");
  EXPECT_EQ(copy.size_bytes(), 2 * kMiB);
  EXPECT_TRUE(is_all(copy, 4));
  EXPECT_FALSE(revoke_export(handle));
  EXPECT_TRUE(sharing::import_copy(export_memory(buffer.view(5, 0))).empty());
}

TEST_P(Sharing, ThreadsLeaveNothingBehind) {
  const MemoryView first = through_socket(export_memory(filled(8, 0)));
  const std::ptrdiff_t before = open_descriptors();
  const auto rounds = [&](std::uint8_t value) {
    for (int round = 0; round < 30; ++round) {
      EXPECT_TRUE(is_all(through_socket(export_memory(filled(100, value))), value));
    }
  };
  std::jthread other(rounds, 1);
  rounds(2);
  other.join();
  EXPECT_TRUE(eventually([&] { return live() == 1 && open_descriptors() <= before + 1; }));
}

TEST_P(Sharing, AnyCallOnEitherSideCanFail) {
  const DeviceMemory neighbour = filled(8, 0);
  const std::ptrdiff_t descriptors = open_descriptors();
  const auto round = [&](Trial& trial) {
    {
      const DeviceMemory buffer = filled(64, 6);
      std::string handle;
      MemoryView view = buffer;
      // Out through the socket, then passed on and home. A step that fails has used up nothing.
      int step = 0;
      const auto share = [&] {
        for (; step != 4; ++step) {
          if (step % 2 == 0) handle = export_memory(view);
          if (step == 1) view = through_socket(handle);
          if (step == 3) view = import_memory(handle);
        }
      };
      if (!trial.attempt(share)) share();
      EXPECT_TRUE(is_all(view, 6));
    }
    exports_end_.await();
    EXPECT_TRUE(eventually([&] { return live() == 1; }));
    EXPECT_EQ(open_descriptors(), descriptors);
  };
  // An exporter with no memory at all cannot answer, and the attempt would wait for it.
  for (Fault fault : kRecoverableFaults) {
    fault.on_every_thread = !fault.lasting;
    EXPECT_TRUE(sweep(fault, round) > 0 || fault.what != Failing::allocation);
  }
}

TEST_P(Sharing, AViewThatIsDroppedDuringAFaultIsHeldForItsWorkAndNoLonger) {
  const Stream stream(device());
  const DeviceMemory result(64, device(), {.pool = pool_});
  std::size_t faults = 0;
  for (const Fault& fault : kRecoverableFaults) {
    faults += sweep(fault, [&](Trial& trial) {
      MemoryView view = through_socket(export_memory(filled(64, 7)), stream);
      result.fill(std::byte{0});
      stream.enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(2)); });
      raw::memcpy_async(result.data(), view.data(), 64, stream);
      EXPECT_TRUE(trial.attempt([&] { view.reset(); }));
      EXPECT_TRUE(holds(stream, result.data(), 7, 64));
      exports_end_.await();
      EXPECT_EQ(live(), 1U);
    });
  }
  EXPECT_GT(faults, 0U);
}

MEMLANE_TEST_ON(Sharing, (std::vector<Target>{{DeviceType::cpu, MemoryKind::shared},
                                              {DeviceType::cuda, MemoryKind::device}}));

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

const Program kLendsPastTheFileLimit("lends_past_the_file_limit", [] {
  const rlimit limit{32, 64};
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) return 1;
  const Pool pool(Device::cpu(), {.kind = MemoryKind::shared});
  const DeviceMemory buffer(200 * kMiB, Device::cpu(), {.pool = pool});
  std::vector<std::shared_ptr<const sharing::Loan>> loans;
  for (std::size_t at = 0; at < buffer.size_bytes(); at += 2 * kMiB) {
    loans.push_back(sharing::lend(buffer.view(at, 1), true));
  }
  const auto opened =
      std::ranges::count_if(loans, [](auto& each) { return each->obstacle.empty(); });
  const sharing::Loan& last = *loans.back();
  const bool says_why =
      last.descriptors.empty() && last.obstacle.find("ulimit -n") != std::string::npos;
  return opened == 32 && says_why && !through_socket(last.handle).empty() ? 0 : 1;
});

TEST(Loans, LeaveTheProgramItsOwnDescriptors) {
  EXPECT_TRUE(is_clean(kLendsPastTheFileLimit.run()));
}

TEST(SharedBuffers, AForkedChildCanCopyOne) {
  const DeviceMemory buffer(64, Device::cpu(), {.kind = MemoryKind::shared});
  buffer.fill(std::byte{1});
  EXPECT_TRUE(is_clean(run_forked([&] {
    const DeviceMemory copy = buffer.copy();
    EXPECT_EQ(copy.kind(), MemoryKind::shared);
    EXPECT_TRUE(is_all(copy, 1));
    copy.fill(std::byte{2});
  })));
  EXPECT_TRUE(is_all(buffer, 1));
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
