// A copy of evenly spaced runs, between any two places.
#pragma once

#include <memory>

#include "device/kernel_arguments.hpp"
#include "transfer/endpoint.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

/// `copy` covers its whole sequence, which is not empty, and starts at the two places. Its ends may
/// overlap each other, but the destination's runs are distinct.
[[nodiscard]] std::unique_ptr<Operation> make_strided_copy(Endpoint to, Endpoint from,
                                                           const StridedCopy& copy);

}  // namespace memlane::detail
