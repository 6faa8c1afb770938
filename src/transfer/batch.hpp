// Many copies as one operation. Small ones that take the same way share a launch or a ring.
#pragma once

#include <cstdint>
#include <vector>

#include "transfer/copy.hpp"
#include "transfer/endpoint.hpp"
#include "transfer/operation.hpp"
#include "transfer/sequence.hpp"

namespace memlane::detail {

class Batch final : public Operation {
 public:
  explicit Batch(std::size_t expected_copies);

  /// `bytes` is not zero. Throws `std::invalid_argument` if the total would wrap.
  void add(const Endpoint& to, const Endpoint& from, std::size_t bytes);

  void queue(const Stream& stream, std::size_t offset, std::size_t part) const override;
  std::size_t run(const Progress& progress) override;

 private:
  enum class Way : std::uint8_t { alone, kernel, upload, download, host };

  /// What neighbouring copies mostly have in common: their places, but for the pointers.
  struct Kind {
    Endpoint to;
    Endpoint from;
    Gpu* gpu;
    Way way;
  };
  struct Item {
    std::byte* to;
    std::byte* from;
    std::size_t kind;
  };
  struct Group;

  void add_kind(const Endpoint& to, const Endpoint& from, bool alone, std::size_t bytes);
  [[nodiscard]] ContiguousCopy alone(const Item& item, std::size_t skipped,
                                     std::size_t bytes) const;
  void run_part(std::size_t offset, std::size_t part) const;

  Sequence<Item> items_;
  std::vector<Kind> kinds_;
  bool is_lone_;
};

}  // namespace memlane::detail
