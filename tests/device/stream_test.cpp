#include <memlane/stream.hpp>

#include <numeric>
#include <thread>

#include "kit/chunk.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

using Streams = BackendTest;

TEST_P(Streams, RunWorkInOrderWithoutBlockingTheCaller) {
  const Stream stream(device());
  std::vector<int> seen;
  Stall stall(stream);
  for (int step = 0; step < 50; ++step) stream.enqueue([&seen, step] { seen.push_back(step); });
  EXPECT_TRUE(seen.empty());
  stall.release();
  stream.synchronize();
  std::vector<int> expected(50);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(seen, expected);
}

TEST_P(Streams, DoNotWaitForTheDefaultStream) {
  const Chunk chunk(device(), kKiB);
  const Stream stream(device());
  const Stall stall(device().default_stream());
  queue_fill(stream, chunk.data(), 3, kKiB);
  EXPECT_TRUE(holds(stream, chunk.data(), 3, kKiB));
  EXPECT_TRUE(stall.is_holding());
}

TEST_P(Streams, FinishTheirWorkAfterTheLastHandleIsGone) {
  const Chunk chunk(device(), kKiB);
  Stream stream(device());
  Stall stall(stream);
  queue_fill(stream, chunk.data(), 5, kKiB);
  const Event done = stream.record();
  stream = {};
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  done.synchronize();
  EXPECT_TRUE(holds(device().default_stream(), chunk.data(), 5, kKiB));
}

TEST_P(Streams, ReportAnExceptionFromQueuedWorkAndGoOn) {
  const Stream stream(device());
  bool went_on = false;
  ::testing::internal::CaptureStderr();
  stream.enqueue([] { throw std::runtime_error("spilled milk"); });
  stream.enqueue([&] { went_on = true; });
  stream.synchronize();
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("spilled milk"), std::string::npos);
  EXPECT_TRUE(went_on);
  EXPECT_THROW(stream.enqueue(nullptr), std::invalid_argument);
}

TEST_P(Streams, LetGoOfWhatFinishedWorkHeld) {
  const Stream stream(device());
  const auto held = std::make_shared<int>();
  stream.enqueue([held, inner = Stream(device())] {});
  stream.synchronize();
  EXPECT_EQ(held.use_count(), 1);
}

TEST_P(Streams, AreSharedByCopiesAndEmptiedByMoves) {
  Stream stream(device());
  const Stream copy = stream;
  EXPECT_NE(copy, Stream(device()));
  EXPECT_EQ(Stream(std::move(stream)), copy);
  EXPECT_FALSE(stream);  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(copy.device(), device());
  EXPECT_FALSE(copy.is_capturing());
}

TEST_P(Streams, AreFoundFromABareHandle) {
  const ForeignStream foreign(device());
  const Stream bare = foreign.handle();
  EXPECT_EQ(bare.device(), device());
  EXPECT_EQ(bare, Stream::borrow(device(), foreign.handle()));
  bool ran = false;
  bare.enqueue([&] { ran = true; });
  bare.synchronize();
  EXPECT_TRUE(ran);
}

TEST_P(Streams, KeepTheOwnerOfABorrowedHandle) {
  Stream borrowed;
  std::weak_ptr<const void> owner;
  {
    const ForeignStream foreign(device());
    owner = foreign.owner();
    borrowed = Stream::borrow(device(), foreign.handle(), foreign.owner());
  }
  borrowed.synchronize();
  EXPECT_FALSE(owner.expired());
  borrowed = {};
  EXPECT_TRUE(owner.expired());
}

TEST_P(Streams, TakeANullHandleForTheDefaultStream) {
  EXPECT_EQ(Stream::borrow(device(), nullptr), device().default_stream());
  EXPECT_EQ(Stream::borrow(device(), nullptr, nullptr, detail::DefaultStream::per_thread),
            Stream::per_thread(device()));
  EXPECT_EQ(Stream::per_thread(device()) == device().default_stream(), !on_gpu());
}

TEST_P(Streams, CanBeSharedByThreads) {
  constexpr int kThreads = 4;
  constexpr int kRounds = 50;
  const Stream stream(device());
  int count = 0;
  {
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < kRounds; ++round) {
          stream.enqueue([&] { ++count; });
          stream.record().synchronize();
        }
      });
    }
  }
  EXPECT_EQ(count, kThreads * kRounds);
}

MEMLANE_TEST_ON(Streams, every_backend());

TEST(NoStream, IsRefusedByEveryOperation) {
  const Stream none;
  using Error = std::invalid_argument;
  EXPECT_TRUE(throws<Error>([&] { none.synchronize(); }, {"Stream::synchronize"}));
  EXPECT_TRUE(throws<Error>([&] { return none.record(); }, {"Stream::record"}));
  EXPECT_TRUE(throws<Error>([&] { none.wait({}); }, {"Stream::wait"}));
  EXPECT_TRUE(throws<Error>([&] { none.enqueue([] {}); }, {"Stream::enqueue"}));
  EXPECT_TRUE(throws<Error>([&] { return none.device(); }, {"Stream::device"}));
}

TEST(CpuStreams, RefuseToWaitForThemselves) {
  const Stream stream(Device::cpu());
  stream.enqueue([&] { EXPECT_THROW(stream.synchronize(), std::logic_error); });
  stream.synchronize();
}

TEST(StreamsOfTwoDevices, CannotBeBorrowedForEachOther) {
  if (gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  const Device second = on_fake_driver() ? Device::cuda(1) : Device::cpu();
  for (const Device& owner : {Device::cpu(), Device::cuda(0), second}) {
    const Stream stream(owner);
    for (const Device& other : {Device::cpu(), Device::cuda(0), second}) {
      if (other == owner) continue;
      EXPECT_TRUE(throws<std::invalid_argument>(
          [&] { return Stream::borrow(other, stream.native()); }, {to_string(other)}));
    }
  }
}

}  // namespace
}  // namespace memlane::testing
