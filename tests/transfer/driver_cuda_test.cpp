// What transfers ask of the driver, and what they do when it fails them.
#include <atomic>

#include "fake_driver/control.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/process.hpp"
#include "kit/throws.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

Endpoint gpu(int index = 0) { return {Device::cuda(index), MemoryKind::device}; }

/// The calls so far of the functions whose names start so.
std::size_t calls_of(std::string_view prefix) {
  std::size_t total = 0;
  for (const auto& [name, count] : fake::calls_by_function()) {
    if (name.starts_with(prefix)) total += count;
  }
  return total;
}

struct Effort {
  std::size_t copies = 0;
  std::size_t launches = 0;
};

Effort effort_of(const std::function<void()>& call) {
  const Effort before = {calls_of("cuMemcpy"), calls_of("cuLaunchKernel")};
  call();
  return {calls_of("cuMemcpy") - before.copies, calls_of("cuLaunchKernel") - before.launches};
}

/// For a program, which starts with no ring and may leave a device broken.
int status_after(const std::function<void()>& body) {
  set_transfer_settings(kSmallRing);
  body();
  expect_no_violations();
  return ::testing::Test::HasFailure() ? 1 : 0;
}

class TransferDriver : public FakeDriverTest {
  ScopedSettings settings_{kSmallRing};
};

TEST_F(TransferDriver, OnlyLargePageableCopiesAreStaged) {
  const DeviceMemory remote(kLargeCopy, Device::cuda(0));
  const DeviceMemory pinned(kLargeCopy, Device::cuda(0), {.kind = MemoryKind::pinned});
  DeviceMemory host(kLargeCopy, Device::cpu());
  const std::vector<std::function<void()>> staged = {
      [&] { remote.copy_from_host(host.data(), 0, kLargeCopy); },
      [&] { remote.copy_to_host_async(host.data(), 0, kLargeCopy).wait(); },
      [&] { raw::memcpy(remote.data(), host.data(), kLargeCopy); },
      [&] { raw::memcpy_dtoh_async(host.data(), remote.data(), kLargeCopy, {}); },
      [&] { host.copy_into(remote); },
      [&] { host = remote.copy_to(Device::cpu()); },
      [&] { static_cast<void>(host.copy().move_to(Device::cuda(0))); }};
  for (const auto& call : staged) {
    EXPECT_GE(effort_of(call).copies, kLargeCopy / *kSmallRing.ring_bytes) << &call - staged.data();
  }
  EXPECT_EQ(effort_of([&] { remote.copy_from_host(host.data(), 0, 4 * kKiB); }).copies, 1U);
  EXPECT_EQ(effort_of([&] { pinned.copy_into(remote); }).copies, 1U);
  EXPECT_EQ(effort_of([&] { remote.copy_to_host(pinned.data(), 0, kLargeCopy); }).copies, 1U);
  const ScopedPin pin(host.data(), kLargeCopy, Device::cuda(0));
  EXPECT_EQ(effort_of(staged[0]).copies, 1U);
  EXPECT_EQ(effort_of(staged[2]).copies, 1U);
}

TEST_F(TransferDriver, ASmallUploadSendsWhatAForeignHostFunctionWritesFirst) {
  const Stream stream(Device::cuda(0));
  Mirror target(gpu(), 1000, 1, stream);
  struct Late {
    Bytes source = noise(1000, 2);
    std::size_t copies_before = calls_of("cuMemcpy");
  } late;
  const CUhostFn rewrite = [](void* argument) {
    Late& state = *static_cast<Late*>(argument);
    EXPECT_TRUE(eventually([&] { return calls_of("cuMemcpy") != state.copies_before; }));
    std::ranges::copy(noise(1000, 3), state.source.begin());
  };
  ASSERT_EQ(raw_driver().cuLaunchHostFunc(stream.native(), rewrite, &late), CUDA_SUCCESS);
  target.buffer.copy_from_host(late.source);
  target.expect_copy(noise(1000, 3), 0, 0, 1000);
  EXPECT_TRUE(target.matches());
}

TEST_F(TransferDriver, SmallCopiesShareLaunchesUnlessKernelsAreOff) {
  constexpr std::size_t kCopies = 500;
  const DeviceMemory remote(kCopies * 200, Device::cuda(0));
  for (const MemoryKind kind : {MemoryKind::device, MemoryKind::pinned, MemoryKind::host}) {
    const DeviceMemory source(kCopies * 300, Device::cuda(0), {.kind = kind});
    std::vector<Copy> copies(kCopies);
    for (std::size_t i = 0; i < kCopies; ++i) {
      copies[i] = {remote.view(i * 200, 100), source.view(i * 300, 100)};
    }
    const auto rows = [](const DeviceMemory& memory) {
      return StridedView::pitched(memory, 100, {kCopies, memory.size_bytes() / kCopies});
    };
    for (const auto& call : std::vector<std::function<void()>>{
             [&] { copy_batch(copies); }, [&] { rows(remote).copy_from(rows(source)); },
             [&] {
               remote.fill_pattern(std::array{1, 2, 3, 4});
             }}) {
      set_transfer_settings(kSmallRing);
      const Effort effort = effort_of(call);
      EXPECT_LE(effort.copies + effort.launches, 12U) << kind;
      set_transfer_settings(kWithoutKernels);
      EXPECT_EQ(effort_of(call).launches, 0U) << kind;
    }
  }
}

const Program kRingLife("ring_life", [] {
  return status_after([] {
    const DeviceMemory remote(kLargeCopy, Device::cuda(0));
    Bytes host(kLargeCopy);
    const auto requests = [] { return calls_of("cuMemHostAlloc") + calls_of("cuMemHostRegister"); };
    const std::size_t outside = fake::census().host_bytes;
    remote.copy_from_host(host.data(), 0, 4 * kKiB);
    remote.fill_async(std::byte{1}).wait();
    EXPECT_EQ(requests(), 0U);
    for (int round = 0; round < 2; ++round) {
      remote.copy_from_host(host);
      remote.copy_to_host_async(host).wait();
      EXPECT_EQ(requests(), 1U);
    }
    on_threads(5, [](std::size_t /*thread*/) { const Mirror uploaded(gpu(), kLargeCopy, 1); });
    EXPECT_LE(requests(), 2U);
    // A ring may be rounded up to a huge page.
    EXPECT_LE(fake::census().host_bytes - outside, 2 * 2 * kMiB);
  });
});

TEST_F(TransferDriver, RingsAreMadeOnceAndOnlyWhenNeeded) {
  EXPECT_TRUE(is_clean(kRingLife.run()));
}

const Program kNoPinnedMemory("no_pinned_memory", [] {
  return status_after([] {
    fake::set_host_capacity(0);
    for (const Verb verb : {Verb::upload, Verb::download}) {
      const Job job(verb, gpu(), kLargeCopy);
      job.start().wait();
      EXPECT_TRUE(job.wrote_exactly(kLargeCopy));
    }
    EXPECT_EQ(fake::census().host_bytes, 0U);
  });
});

TEST_F(TransferDriver, CopiesWorkWithoutARing) { EXPECT_TRUE(is_clean(kNoPinnedMemory.run())); }

void copy_between_gpus(bool peer_access) {
  fake::set_peer_access(peer_access);
  for (const int from : {0, 1}) {
    const Mirror source(gpu(from), kLargeCopy, 1);
    Mirror target(gpu(1 - from), kLargeCopy, 2);
    for (const Device& runner : Device::all()) {
      const Stream stream(runner);
      const std::size_t shift = 1 + runner.index() + 2 * (runner == Device::cpu());
      target.buffer.copy_from_async(source.buffer, shift, kMiB, 2 * kMiB - 9, {stream}).wait();
      target.expect_copy(source.model, shift, kMiB, 2 * kMiB - 9);
      raw::memcpy_dtod_async(target.at(1), source.at(shift), 99, stream);
      target.expect_copy(source.model, shift, 1, 99);
      std::vector<Copy> copies;
      for (std::size_t row = 0; row < 20; ++row) {
        copies.push_back(
            {target.buffer.view(200 + 9 * row, 5), source.buffer.view(shift + row, 5)});
        target.expect_copy(source.model, shift + row, 200 + 9 * row, 5);
        target.expect_copy(source.model, row * (10 + shift), 1000 + 8 * row, 7);
      }
      copy_batch(copies, {stream});
      StridedView::pitched(target.buffer.view(1000, 1000), 7, {20, 8})
          .copy_from(StridedView::pitched(source.buffer, 7, {20, 10 + shift}), {stream});
      EXPECT_TRUE(target.matches()) << "from GPU " << from << " by " << runner;
    }
  }
}

const Program kPeers("peers", [] { return status_after([] { copy_between_gpus(true); }); });
const Program kNoPeers("no_peers", [] { return status_after([] { copy_between_gpus(false); }); });

TEST_F(TransferDriver, GpusCopyWithPeerAccess) { EXPECT_TRUE(is_clean(kPeers.run())); }

TEST_F(TransferDriver, GpusCopyWithoutPeerAccess) { EXPECT_TRUE(is_clean(kNoPeers.run())); }

const Program kDeviceFault("device_fault", [] {
  return status_after([] {
    const Job queued(Verb::fill, gpu(), 4 * kKiB);
    const Job staged(Verb::download, gpu(), kLargeCopy);
    const Job behind(Verb::copy, gpu(), 4 * kKiB);
    const TransferOptions options = {.stream = queued.stream()};
    Stall stall(options.stream);
    const std::array tasks = {queued.start_in_background(options),
                              staged.start_in_background(options),
                              behind.start_in_background(options)};
    std::atomic<std::size_t> failures = 0;
    for (const Task& task : tasks) {
      task.then([&](TaskStatus status) { failures += status == TaskStatus::failed; });
    }
    on_threads(2 * tasks.size() + 1, [&](std::size_t thread) {
      if (thread < 2 * tasks.size()) {
        EXPECT_TRUE(throws<DeviceError>([&] { tasks[thread / 2].wait(); }, {"cuda:0"}));
        return;
      }
      EXPECT_FALSE(tasks[0].wait_for(std::chrono::milliseconds(10)));
      fake::fault(0);
      stall.release();
    });
    EXPECT_TRUE(eventually([&] { return failures == tasks.size(); }));
    EXPECT_THROW(options.stream.synchronize(), DeviceError);
    EXPECT_THROW(staged.start().wait(), DeviceError);
    for (const Endpoint& spared : {gpu(1), ordinary_host()}) {
      const Job job(Verb::upload, spared, kLargeCopy);
      job.start().wait();
      EXPECT_TRUE(job.wrote_exactly(kLargeCopy));
    }
  });
});

TEST_F(TransferDriver, ADeviceErrorReachesEveryWaiter) {
  const Outcome outcome = kDeviceFault.run();
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST_F(TransferDriver, ATaskWhoseEventCannotBeReadEndsOnlyWithItsWork) {
  for (const std::string_view function : {"cuEventQuery", "cuEventSynchronize"}) {
    const Job job(Verb::fill, gpu(), 4 * kKiB);
    behind_a_stall(job.stream(), [&] {
      const Task task = job.start();
      fake::fail_call(function, 1, CUDA_ERROR_UNKNOWN);
      if (function == "cuEventQuery") {
        EXPECT_TRUE(task.ready());
      }
      EXPECT_THROW(task.wait(), DeviceError);
    });
    EXPECT_TRUE(job.wrote_exactly(4 * kKiB));
  }
}

/// Runs `transfer` while the first calls of each function that it uses fail in turn. It gives the
/// right bytes or a device error, and works afterwards.
void fail_each_call(Mirror& target, const std::function<void()>& transfer) {
  const Bytes before = target.model;
  const auto earlier = fake::calls_by_function();
  transfer();
  const auto later = fake::calls_by_function();
  target.model = read_back(target.buffer.stream(), target.at(0), before.size());
  ASSERT_NE(target.model, before);
  std::size_t errors = 0;
  for (const auto& [function, count] : later) {
    const std::size_t used = count - (earlier.contains(function) ? earlier.at(function) : 0);
    // A thread cannot go on if its context or its capture mode cannot be put back.
    if (function.starts_with("cuCtx") || function.starts_with("cuThread")) continue;
    for (std::size_t k = 1; k <= used; k = k < 3 || k == used ? k + 1 : std::min(3 * k, used)) {
      SCOPED_TRACE(::testing::Message() << "call " << k << " of " << function);
      target.buffer.fill(std::byte{0});
      fake::fail_call(function, k, CUDA_ERROR_UNKNOWN);
      try {
        transfer();
        fake::stop_failing();
      } catch (const DeviceError& error) {
        EXPECT_TRUE(fake::stop_failing());
        EXPECT_EQ(error.code(), CUDA_ERROR_UNKNOWN);
        ++errors;
        transfer();
      }
      ASSERT_TRUE(target.matches());
    }
  }
  EXPECT_GT(errors, 0U);
}

const Program kFailingCalls("failing_calls", [] {
  return status_after([] {
    constexpr std::size_t kBytes = 2 * kMiB + 1;
    constexpr std::size_t kPiece = 1500;
    constexpr std::size_t kPieces = 400;
    const Mirror remote(gpu(), kBytes, 1);
    const Mirror host(ordinary_host(), kBytes, 2);
    const fake::Census before = fake::census();
    for (const bool upload : {true, false}) {
      const Mirror& source = upload ? host : remote;
      const Endpoint destination = upload ? gpu() : ordinary_host();
      Mirror whole(destination, kBytes, 3);
      fail_each_call(whole, [&] { source.buffer.copy_into_async(whole.buffer).wait(); });
      EXPECT_TRUE(same_bytes(whole.model, source.model));

      Mirror pieces(destination, kPieces * kPiece, 4);
      std::vector<Copy> copies(kPieces);
      for (std::size_t i = 0; i < kPieces; ++i) {
        copies[i] = {pieces.buffer.view(i * kPiece, kPiece), source.buffer.view(i * 2000, kPiece)};
      }
      fail_each_call(pieces, [&] { copy_batch(copies); });
    }
    // A second ring and a few spare events may have been made.
    EXPECT_LE(fake::census().host_bytes, 2 * before.host_bytes);
    EXPECT_LE(fake::census().events, 2 * before.events + 16);
    EXPECT_TRUE(eventually([&] { return Device::cuda(0).pool().stats().live_bytes == kBytes; }));
  });
});

TEST_F(TransferDriver, AnyCallOfAStagedCopyOrABatchCanFail) {
  const Outcome outcome = kFailingCalls.run();
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

}  // namespace
}  // namespace memlane::testing
