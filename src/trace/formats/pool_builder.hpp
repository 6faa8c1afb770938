// Turns a file's calls, which name blocks by address or id, into a checked `PoolTrace`.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "trace/model.hpp"

namespace memlane::trace {

/// When, where and on which stream a call was made.
struct Call {
  std::uint64_t stream = 0;  ///< As the file names it.
  std::int64_t time_ns = 0;
  std::uint32_t line = 0;  ///< 0 unless the file is text.
};

/// A block's `address` is its key. Every call throws `Flaw` beyond the limits.
class PoolBuilder {
 public:
  /// The live block with this key, or null. Valid until a block is added.
  [[nodiscard]] Block* find(std::uint64_t key);

  /// No live block has the key.
  void allocate(Block block, const Call& call);
  /// The same, for a block that turns out to have been live before the file starts.
  void inherit(Block block, const Call& call);
  /// A live block has the key.
  void free(std::uint64_t key, const Call& call);
  void use(std::uint64_t key, const Call& call);
  void fail(Failure failure, const Call& call);
  /// What the original allocator reserves from now on.
  void reserve(std::uint64_t bytes);

  /// In rising order.
  [[nodiscard]] std::vector<std::uint64_t> live_keys() const;
  /// The stream and the line that allocated a block that `find` gave.
  [[nodiscard]] std::uint64_t stream_of(const Block& block) const { return handles_[block.stream]; }
  [[nodiscard]] std::uint32_t line_of(const Block& block) const;
  [[nodiscard]] bool empty() const noexcept { return pool_.events.empty() && inherited_.empty(); }

  [[nodiscard]] PoolTrace finish() &&;

 private:
  /// Marks an index into `inherited_`, until `finish` puts those blocks first.
  static constexpr std::uint32_t kInherited = std::uint32_t{1} << 31;

  Block& block_at(std::uint32_t index);
  std::uint16_t number_stream(std::uint64_t stream);
  std::uint32_t add_event(Action action, std::uint32_t block, const Call& call);
  void require_room(std::uint64_t bytes) const;
  void put_inherited_first();

  PoolTrace pool_;
  std::vector<Block> inherited_;
  std::vector<std::uint32_t> inherited_lines_;
  std::unordered_map<std::uint64_t, std::uint32_t> live_;
  std::unordered_map<std::uint64_t, std::uint16_t> streams_;
  std::vector<std::uint64_t> handles_;  ///< Of each stream, by its number.
  /// Counts inherited blocks as never freed, so it bounds the live bytes at every event.
  std::uint64_t inherited_bytes_ = 0;
  std::uint64_t live_bytes_ = 0;
};

}  // namespace memlane::trace
