#pragma once

#include <functional>
#include <utility>
#include <vector>

#include <memlane/memlane.hpp>

#include "integrations/fixture.hpp"
#include "kit/graph.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {

class TwoFrameworks : public BackendTest {
 protected:
  /// Whether a workspace that one framework has freed stays its own past `action`, though no
  /// allocator has seen the graph that goes on using it.
  static void expect_spared(const Pool& pool, std::size_t bytes,
                            const std::function<void(FrameworkAllocator&)>& action) {
    const Stream stream(pool.device());
    FrameworkAllocator owner(pool);
    FrameworkAllocator other(pool);
    const BlockInfo workspace = owner.allocate(bytes, stream.native());
    Graph graph(stream);
    queue_fill(stream, pointer_of(workspace), 1, bytes);
    ASSERT_TRUE(graph.end());
    owner.deallocate(pointer_of(workspace));

    action(other);
    const BlockInfo later = filled(other, stream, 2, bytes);
    graph.launch(stream);
    EXPECT_TRUE(holds(stream, later, 2));
    EXPECT_TRUE(holds(stream, workspace, 1));
    other.deallocate(pointer_of(later));
    for (FrameworkAllocator* each : {&owner, &other}) each->release_cached();
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  }

  static void allocate_and_free(FrameworkAllocator& allocator, std::size_t bytes) {
    const Stream stream(allocator.pool().device());
    allocator.deallocate(pointer_of(allocator.allocate(bytes, stream.native())));
  }

  /// Each stream gets what only an emptied cache leaves room for.
  static void take_turns(FrameworkAllocator& allocator) {
    const Stream first(allocator.pool().device());
    const Stream second(allocator.pool().device());
    for (const Stream& stream : {first, second, first}) {
      allocator.deallocate(pointer_of(allocator.allocate(48 * kMiB, stream.native())));
    }
    EXPECT_EQ(allocator.stats().retries, 2U);
    allocator.release_cached();
  }

  static std::vector<void*> allocate_small_ones(FrameworkAllocator& allocator) {
    std::vector<void*> blocks(100);
    for (void*& each : blocks) each = pointer_of(allocator.allocate(kMiB / 2, nullptr));
    return blocks;
  }

  static std::vector<void*> allocate_all(FrameworkAllocator& allocator, std::size_t bytes,
                                         NativeStream stream = nullptr) {
    std::vector<void*> blocks;
    EXPECT_TRUE(throws<OutOfMemory>([&] {
      while (true) blocks.push_back(pointer_of(allocator.allocate(bytes, stream)));
    }));
    return blocks;
  }

  /// Two users allocate in turns, so that their blocks would be neighbours, and free all again.
  static void interleave(std::size_t bytes, const std::function<void*()>& allocate,
                         const std::function<void(void*)>& free, FrameworkAllocator& other) {
    std::vector<std::pair<void*, void*>> pairs(48 * kMiB / bytes);
    for (auto& pair : pairs) pair = {allocate(), pointer_of(other.allocate(bytes, nullptr))};
    for (const auto& [first, second] : pairs) {
      free(first);
      other.deallocate(second);
    }
  }
  static void interleave(std::size_t bytes, FrameworkAllocator& one, FrameworkAllocator& other) {
    interleave(
        bytes, [&] { return pointer_of(one.allocate(bytes, nullptr)); },
        [&](void* block) { one.deallocate(block); }, other);
  }
};

}  // namespace memlane::testing
