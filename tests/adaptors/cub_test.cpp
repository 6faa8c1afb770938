// CUB's two-call protocol, with an algorithm that needs no kernel. libraries/ runs CUB's own.
#include <memlane/adaptors/cub.hpp>

#include <stdexcept>
#include <vector>

#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class CubStorage : public BackendTest {};
MEMLANE_TEST_ON(CubStorage, gpu_only());

TEST_P(CubStorage, IsFreedBehindTheWorkAndServesTheStreamAgain) {
  const Pool pool(device());
  const Stream stream(device());
  QueuedChecks checks(device());
  std::vector<void*> blocks;
  const auto algorithm = [&](void* storage, std::size_t& bytes) {
    if (storage == nullptr) {
      bytes = kMiB;
      return 0;
    }
    EXPECT_EQ(pool.stats().live_bytes, kMiB);
    blocks.push_back(storage);
    queue_fill(stream, storage, blocks.size(), bytes);
    checks.queue(stream, storage, blocks.size(), bytes);
    return 0;
  };
  Stall stall(stream);
  EXPECT_EQ(with_cub_storage(pool, stream, algorithm), 0);
  EXPECT_EQ(with_cub_storage(pool, stream, algorithm), 0);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  stream.synchronize();
  ASSERT_EQ(blocks.size(), 2);
  EXPECT_EQ(blocks[0], blocks[1]);
  EXPECT_EQ(checks.failures(), 0);
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST_P(CubStorage, PassesOnFailuresAndKeepsNothing) {
  const Pool pool(device());
  EXPECT_EQ(with_cub_storage(pool, {}, [](void*, std::size_t&) { return 3; }), 3);
  EXPECT_EQ(pool.stats().allocations, 0);
  // An algorithm that needs no bytes must still be told that the second call is the real one.
  EXPECT_EQ(with_cub_storage(pool, {}, [](void* storage, std::size_t&) { return storage ? 4 : 0; }),
            4);
  const auto throwing = [](void* storage, std::size_t&) {
    return storage ? throw std::runtime_error("no") : 0;
  };
  EXPECT_TRUE(throws<std::runtime_error>([&] { return with_cub_storage(pool, {}, throwing); }));
  EXPECT_EQ(pool.stats().live_blocks, 0);
  EXPECT_TRUE(throws<std::invalid_argument>(
      [&] { return with_cub_storage(Device::cpu().pool(), {}, throwing); },
      {"a GPU cannot touch host memory of cpu"}));
}

}  // namespace
}  // namespace memlane::testing
