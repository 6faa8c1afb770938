// Blocks that were freed while another stream than their own was current.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <memlane/pool.hpp>
#include <memlane/stream.hpp>

namespace memlane::detail::framework {

struct Fence {
  NativeStream stream;
  Event event;
};

/// PyTorch's allocator gives a freed block only to the stream that it was made on, and programs
/// count on that: they use a tensor on another stream, free it, and order the two only later. So
/// such a block serves its own stream at once, and anyone else only when the current stream has
/// passed the free. Its owner holds a lock.
class Lingering {
 public:
  struct Block {
    void* pointer;
    std::size_t size;
    bool is_reusable;  ///< By its own stream, which has nothing else to wait for.
    const Stream* own;
    std::vector<Fence> fences;  ///< The latest on each stream that was current.
  };

  void add(Block block, NativeStream current);
  /// A block of just that size, and not paused. Its fences still hold for everyone else.
  [[nodiscard]] std::optional<Block> reuse(const Stream& own, std::size_t size) noexcept;
  /// Removes the blocks whose fences have passed.
  [[nodiscard]] std::vector<Block> take_finished();
  [[nodiscard]] std::vector<Block> take_all();

 private:
  struct Entry;
  using Queue = std::list<Entry>;
  using Index = std::multimap<std::pair<const Stream*, std::size_t>, Queue::iterator>;
  struct Entry {
    Block block;
    Queue* queue;
    Index::iterator place;
  };

  template <typename Leaves>
  [[nodiscard]] std::vector<Block> take_while(Leaves leaves);
  void erase(Queue::iterator entry) noexcept;

  std::map<NativeStream, Queue> queues_;  // By the stream that was current, oldest first.
  Index by_fit_;
};

}  // namespace memlane::detail::framework
