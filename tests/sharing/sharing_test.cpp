// Exports, imports and loans, on every backend.
#include <memlane/sharing.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <thread>

#include <memlane/detail/sharing.hpp>

#include "kit/process.hpp"
#include "kit/throws.hpp"
#include "sharing/connection.hpp"
#include "sharing/imports.hpp"

namespace memlane::testing {
namespace {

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

TEST_P(Sharing, ManyPagesArriveInOrderAlsoAfterAnImportThatFailedHalfway) {
  constexpr std::size_t kStep = 2 * kMiB;
  const DeviceMemory buffer = filled(7 * kStep, 0);
  for (std::uint8_t page = 0; page < 7; ++page) buffer.fill(std::byte{page}, page * kStep, kStep);
  const std::string bytes = export_memory(buffer);
  const sharing::Handle handle = sharing::decode(bytes);
  const auto line = sharing::Connection::to(handle.exporter);
  const std::uint64_t lease = line->new_lease();
  const std::uint64_t pages =
      line->ask({.ask = sharing::Ask::hold, .ticket = handle.ticket, .lease = lease}).page_count;
  EXPECT_GE(pages, on_gpu() ? 7U : 1U);
  const auto fail = [](auto&&...) { throw std::runtime_error("no room"); };
  EXPECT_THROW(line->ask_for_pages(lease, pages, fail), std::runtime_error);
  line->release(lease);

  const MemoryView view = through_socket(bytes);
  for (std::uint8_t page = 0; page < 7; ++page) {
    EXPECT_TRUE(is_all(view.view(page * kStep, kStep), page));
  }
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
    const char* cause = at < 7 ? "not one of"
                        : at == 7
                            ? "version 0, and this release reads 2: both processes need the same"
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

}  // namespace
}  // namespace memlane::testing
