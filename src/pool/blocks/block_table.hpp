#pragma once

#include <bit>
#include <cstddef>
#include <utility>
#include <vector>

#include "pool/blocks/block.hpp"

namespace memlane::detail {

/// Live blocks by address: open addressing with linear probing, so nothing is allocated per block.
class BlockTable {
 public:
  struct Entry {
    Address address = 0;
    Block* block = nullptr;  ///< Null in an empty entry.
  };

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Makes room, so that the next `insert` cannot fail.
  void reserve_one() {
    if (size_ * kEntriesPerBlock > mask_) [[unlikely]] {
      grow();
    }
  }

  [[gnu::always_inline]] void insert(Block& block) noexcept {
    entries_[probe(block.address)] = {block.address, &block};
    ++size_;
  }

  /// Valid until the table changes. Its block is null if no block starts at `address`.
  [[nodiscard]] Entry& find(Address address) noexcept { return entries_[probe(address)]; }

  [[gnu::always_inline]] void erase(Entry& entry) noexcept {
    auto hole = static_cast<std::size_t>(&entry - entries_.data());
    for (std::size_t at = (hole + 1) & mask_; entries_[at].block != nullptr;
         at = (at + 1) & mask_) {
      // An entry may move back only as far as the place where its probe starts.
      if (((at - active(entries_[at].address)) & mask_) >= ((at - hole) & mask_)) {
        entries_[std::exchange(hole, at)] = entries_[at];
      }
    }
    entries_[hole] = {};
    --size_;
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Entry& entry : entries_) {
      if (entry.block != nullptr) visit(*entry.block);
    }
  }

 private:
  static constexpr std::size_t kFirstCapacity = 256;
  /// Sparse, because a second probe costs a mispredicted branch.
  static constexpr std::size_t kEntriesPerBlock = 4;

  [[nodiscard]] std::size_t active(Address address) const noexcept {
    return scatter(address) >> shift_;
  }

  [[nodiscard]] std::size_t probe(Address address) const noexcept {
    std::size_t at = active(address);
    while (entries_[at].address != address && entries_[at].block != nullptr) at = (at + 1) & mask_;
    return at;
  }

  [[gnu::noinline]] void grow() {
    const auto old = std::exchange(entries_, std::vector<Entry>(entries_.size() * 2));
    mask_ = entries_.size() - 1;
    --shift_;
    for (const Entry& entry : old) {
      if (entry.block != nullptr) entries_[probe(entry.address)] = entry;
    }
  }

  std::vector<Entry> entries_ = std::vector<Entry>(kFirstCapacity);
  std::size_t mask_ = kFirstCapacity - 1;
  int shift_ = std::countl_zero(kFirstCapacity - 1);
  std::size_t size_ = 0;
};

}  // namespace memlane::detail
