// A fill of one contiguous range with a repeated value.
#pragma once

#include <memlane/pattern.hpp>

#include "device/cpu/stores.hpp"
#include "transfer/endpoint.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

/// `bytes` is not zero, and a multiple of the value's size.
class Fill final : public Operation {
 public:
  Fill(const Endpoint& to, const Pattern& value, std::size_t bytes);

  void queue(const Stream& stream, std::size_t offset, std::size_t bytes) const override;
  std::size_t run(const Progress& progress) override;

 private:
  void queue_without_kernel(const Stream& stream, const Endpoint& to, std::size_t bytes) const;

  Endpoint to_;
  std::size_t value_bytes_;
  FillBlock block_{};
};

}  // namespace memlane::detail
