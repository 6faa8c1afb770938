#include "sharing/offer.hpp"

#include <stdexcept>

#include "device/access.hpp"
#include "device/cpu/memory_files.hpp"
#include "device/gpu.hpp"
#include "pool/residency.hpp"

namespace memlane::detail::sharing {
namespace {

PageExchange& exchange_for(const MemoryView& memory) {
  if (memory.kind() == MemoryKind::shared) return memory_file_exchange();
  if (memory.kind() != MemoryKind::device) {
    throw std::invalid_argument(to_string(memory.kind()) +
                                " memory cannot be shared; use the kind 'shared' or a GPU's own");
  }
  Gpu& gpu = *Gpu::of(Access::backend(memory.device()));
  gpu.require_usable("sharing");
  return gpu.page_exchange();
}

}  // namespace

Offer::Offer(const MemoryView& exported, bool loan)
    : memory(exported),
      is_loan(loan),
      exchange(exchange_for(memory)),
      never_paused(forbid_pausing(memory.data(), memory.size_bytes())) {
  if (memory.empty()) return;
  pages = exchange.pages_under(reinterpret_cast<Address>(memory.data()), memory.size_bytes());
  if (!pages.empty()) return;
  throw std::invalid_argument(
      memory.kind() == MemoryKind::shared
          ? "this process did not allocate it; memory that came through a fork cannot be exported"
          : "it does not lie in a pool's pages: it is another library's, spilled, or from a pool "
            "of plain allocations");
}

}  // namespace memlane::detail::sharing
