#include <memlane/detail/bulk_allocations.hpp>

#include <utility>

namespace memlane::detail {
namespace {

constinit thread_local bool allocates_in_bulk = false;

}  // namespace

bool BulkAllocations::set(bool is_on) noexcept { return std::exchange(allocates_in_bulk, is_on); }

bool BulkAllocations::is_on() noexcept { return allocates_in_bulk; }

}  // namespace memlane::detail
