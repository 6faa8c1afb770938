// A copy of one contiguous range, between any two places.
#pragma once

#include "transfer/endpoint.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

/// Below this, the driver moves pageable memory either way as fast as a ring would.
inline constexpr std::size_t kSmallestStagedCopy = 32 * kKiB;

class ContiguousCopy final : public Operation {
 public:
  /// The ranges may overlap. `bytes` is not zero. Below `kSmallestStagedCopy`, places that were
  /// only refined roughly will do for `run_on`.
  ContiguousCopy(const Endpoint& to, const Endpoint& from, std::size_t bytes);

  [[nodiscard]] bool fits(const Backend& backend) const noexcept override;
  void queue(const Stream& stream, std::size_t offset, std::size_t bytes) const override;
  void run_on(const Stream& stream) override;
  std::size_t run(const Progress& progress) override;

 private:
  [[nodiscard]] Route choose_route() const;
  void upload_on(const Stream& stream);
  [[nodiscard]] std::size_t run_staged(const Progress& progress);

  Endpoint to_;
  Endpoint from_;
  bool overlapping_;
};

}  // namespace memlane::detail
