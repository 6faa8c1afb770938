// Many copies as one operation. Small ones that take the same way share a launch or a ring.
#pragma once

#include <cstdint>

#include "transfer/operation.hpp"
#include "transfer/place.hpp"
#include "transfer/sequence.hpp"

namespace memlane::detail {

class Batch final : public Operation {
 public:
  explicit Batch(std::size_t expected_copies);

  /// `bytes` is not zero. Throws `std::invalid_argument` if the total would wrap.
  void add(const Place& to, const Place& from, std::size_t bytes);

  void queue(const Stream& stream, std::size_t offset, std::size_t bytes) const override;
  std::size_t run(const Progress& progress) override;

 private:
  enum class Way : std::uint8_t { alone, kernel, upload, download, host };

  struct Item {
    Place to;
    Place from;
    Gpu* gpu;
    Way way;
  };
  struct Group;

  [[nodiscard]] Way choose_way(const Place& to, const Place& from, Gpu* gpu, std::size_t bytes);
  void run_part(std::size_t offset, std::size_t bytes) const;

  Sequence<Item> items_;
  bool is_lone_;
  const Gpu* gpu_with_kernels_ = nullptr;  // The last that was found to have them.
};

}  // namespace memlane::detail
