// Random programs on memlane, and on the plainest allocator that follows PyTorch's rules.
#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include <memlane/detail/streaming.hpp>
#include <memlane/detail/validate.hpp>

#include "device/access.hpp"
#include "integrations/fixture.hpp"
#include "integrations/random_program.hpp"
#include "pool/pool_core.hpp"

namespace memlane::testing {
namespace {

using detail::framework::Streaming;

void wait_for(const Device& device) { detail::Access::backend(device).drain(); }

/// It hands out a stream's freed blocks as eagerly as the rules allow, so a program that is right
/// on it counts on nothing more.
class PyTorchsRules final : public ProgramAllocator {
 public:
  explicit PyTorchsRules(const Device& device) : source_(device, {.pass_through = true}) {}
  ~PyTorchsRules() override { empty_cache(); }

  void* allocate(std::size_t bytes, const Stream& stream) override {
    const std::lock_guard guard(mutex_);
    for (auto& [pointer, block] : blocks_) {
      if (block.is_live || block.own != stream.native() || block.bytes < bytes) continue;
      if (!std::ranges::all_of(block.uses, &Event::ready)) continue;
      block = {block.bytes, block.own};
      return pointer;
    }
    return blocks_.emplace(source_.allocate(bytes), Block{bytes, stream.native()}).first->first;
  }
  void deallocate(void* pointer, const Stream& /*current*/) override {
    const std::lock_guard guard(mutex_);
    Block& block = blocks_.at(pointer);
    block.is_live = false;
    for (const Stream& user : block.users) block.uses.push_back(user.record());
  }
  void record_stream(void* pointer, const Stream& stream) override {
    const std::lock_guard guard(mutex_);
    blocks_.at(pointer).users.push_back(stream);
  }
  void empty_cache() override {
    const std::lock_guard guard(mutex_);
    wait_for(source_.device());
    std::erase_if(blocks_, [&](const auto& entry) {
      if (!entry.second.is_live) source_.deallocate(entry.first);
      return !entry.second.is_live;
    });
  }
  void synchronize(const std::function<void()>& wait) override { wait(); }
  void note_graph(const Stream& /*stream*/, const std::shared_ptr<const void>& /*life*/) override {}

 private:
  struct Block {
    std::size_t bytes;
    NativeStream own;
    bool is_live = true;
    std::vector<Stream> users = {};
    std::vector<Event> uses = {};
  };

  const Pool source_;
  std::mutex mutex_;
  std::map<void*, Block> blocks_;
};

class OnMemlane final : public ProgramAllocator {
 public:
  explicit OnMemlane(const Pool& pool) : allocator_(pool) {
    // Only the program's own thread queues work.
    const auto hold_threads = [] { return std::make_shared<char>(); };
    if (Streaming::is_wanted(allocator_)) streaming_.emplace(allocator_, hold_threads);
  }

  std::shared_ptr<const void> fetch(void* block, std::size_t bytes, const Stream& stream) override {
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    return streaming_ ? streaming_->begin_read({{address, address + bytes}}, stream.native())
                      : nullptr;
  }

  void* allocate(std::size_t bytes, const Stream& stream) override {
    return pointer_of(allocator_.allocate(bytes, stream.native()));
  }
  void deallocate(void* pointer, const Stream& current) override {
    EXPECT_TRUE(allocator_.deallocate(pointer, lasting(current)));
    EXPECT_NO_THROW(detail::validate(allocator_.pool()));
  }
  void record_stream(void* pointer, const Stream& stream) override {
    const std::lock_guard guard(mutex_);
    recorded_.push_back(stream);
    EXPECT_TRUE(allocator_.record_stream(pointer, lasting(stream)));
  }
  void empty_cache() override { allocator_.release_cached(); }
  void synchronize(const std::function<void()>& wait) override {
    // As if another framework ran out just then, which is more than the program asks for.
    detail::Reclaimer& reclaimer = allocator_.pool().core().reclaimer;
    const detail::Barrier barrier = reclaimer.begin_barrier(detail::kFromAllFrameworks);
    wait();
    reclaimer.end_barrier(barrier);
  }
  void note_graph(const Stream& stream, const std::shared_ptr<const void>& life) override {
    allocator_.hold_for_graph(stream.native(), life);
  }

 private:
  std::mutex mutex_;
  std::vector<Stream> recorded_;  // PyTorch's streams last.
  FrameworkAllocator allocator_;
  std::optional<Streaming> streaming_;
};

class Differential : public BackendTest {
 protected:
  static constexpr unsigned kSeeds = 12;
  static constexpr int kSteps = 60;

  /// Without a graph, two programs run at once.
  static std::size_t wrong_reads(ProgramAllocator& allocator, unsigned seed, bool has_graph) {
    gpu::prepare(device());
    std::atomic<std::size_t> wrong{0};
    const auto run = [&](RandomProgram& program) {
      EXPECT_NO_THROW(wrong += program.run(kSteps, [] { wait_for(device()); }));
    };
    RandomProgram first(device(), allocator, seed, has_graph);
    RandomProgram second(device(), allocator, ~seed, false);
    std::thread other([&] { has_graph ? void() : run(second); });
    run(first);
    other.join();
    return wrong;
  }
};

TEST_P(Differential, TheProgramsAreRightUnderPyTorchsRules) {
  for (unsigned seed = 0; seed != kSeeds; ++seed) {
    PyTorchsRules allocator(device());
    EXPECT_EQ(wrong_reads(allocator, seed, seed % 2 == 0), 0U) << "seed " << seed;
  }
}

TEST_P(Differential, TheyReadTheSameBytesOnMemlane) {
  for (unsigned seed = 0; seed != kSeeds; ++seed) {
    OnMemlane allocator{Pool(device())};
    EXPECT_EQ(wrong_reads(allocator, seed, seed % 2 == 0), 0U) << "seed " << seed;
  }
}

TEST_P(Differential, AndUnderATightLimit) {
  for (unsigned seed = 0; seed != kSeeds; ++seed) {
    const Pool pool(device(), {.limit = 4 * RandomProgram::kMostLive});
    OnMemlane allocator(pool);
    EXPECT_EQ(wrong_reads(allocator, seed, false), 0U) << "seed " << seed;
    EXPECT_EQ(pool.stats().live_blocks, 0U);
  }
}

TEST_P(Differential, AndWithMoreLiveThanFitsWhenThePoolSpills) {
  std::uint64_t fetched_bytes = 0;
  for (unsigned seed = 0; seed != kSeeds; ++seed) {
    const Pool pool(device(), {.limit = 2 * RandomProgram::kMostLive, .spill = true});
    OnMemlane allocator(pool);
    // They leave the program less room than it needs.
    std::vector<void*> ballast;
    const Stream stream(device());
    for (int count = 0; count != 4; ++count)
      ballast.push_back(allocator.allocate(5 * kMiB, stream));
    gpu::prepare(device());
    RandomProgram program(device(), allocator, seed, false);
    EXPECT_EQ(program.run(kSteps, [] { wait_for(device()); }), 0U) << "seed " << seed;
    for (void* block : ballast) allocator.deallocate(block, stream);
    EXPECT_LE(pool.stats().peak_reserved_bytes, *pool.limit());
    fetched_bytes += pool.stats().fetched_bytes;
  }
  EXPECT_GT(fetched_bytes, 0U);
}

MEMLANE_TEST_ON(Differential, gpu_only());

}  // namespace
}  // namespace memlane::testing
