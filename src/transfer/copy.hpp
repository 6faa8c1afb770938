// A copy of one contiguous range, between any two places.
#pragma once

#include "transfer/operation.hpp"
#include "transfer/place.hpp"

namespace memlane::detail {

/// The ranges may overlap. `bytes` is not zero.
class ContiguousCopy final : public Operation {
 public:
  ContiguousCopy(const Place& to, const Place& from, std::size_t bytes);

  [[nodiscard]] bool fits(const Backend& backend) const noexcept override;
  void queue(const Stream& stream, std::size_t offset, std::size_t bytes) const override;
  std::size_t run(const Progress& progress) override;

 private:
  [[nodiscard]] Route choose_route() const;
  std::size_t run_staged(const Progress& progress);

  Place to_;
  Place from_;
  bool overlapping_;
};

}  // namespace memlane::detail
