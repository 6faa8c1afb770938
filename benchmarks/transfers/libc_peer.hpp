// The peer on the CPU: memcpy and memset, on the calling thread.
#pragma once

#include <cstring>
#include <stdexcept>

#include "transfers/peer.hpp"

namespace memlane::bench::transfers {

class LibcPeer final : public Peer {
 public:
  [[nodiscard]] std::string name() const override { return "libc"; }

  void queue_copy(void* to, const void* from, std::size_t bytes, Direction) override {
    copy_now(to, from, bytes);
  }
  void queue_rows(void* to, const void* from, Rows rows, Direction) override {
    for (std::size_t row = 0; row < rows.count; ++row) {
      copy_now(static_cast<std::byte*>(to) + row * rows.bytes,
               static_cast<const std::byte*>(from) + row * rows.pitch, rows.bytes);
    }
  }
  void queue_fill(void* to, std::byte value, std::size_t bytes) override {
    std::memset(to, std::to_integer<int>(value), bytes);
  }
  [[nodiscard]] bool has_batch_call() const override { return false; }
  void queue_batch(const CopyList&) override { refuse(); }
  void synchronize() override {}

  void copy_now(void* to, const void* from, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  std::shared_ptr<void> allocate_pinned(std::size_t) override { refuse(); }
  bool is_pinned(const void*) override { return false; }
  std::shared_ptr<void> allocate_managed(std::size_t) override { refuse(); }
  void make_resident(const void*, std::size_t) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("this case needs a GPU"); }
};

}  // namespace memlane::bench::transfers
