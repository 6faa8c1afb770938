// Blocks that a framework sends by its own rules.
#include <memlane/detail/sharing.hpp>

#include <algorithm>
#include <tuple>
#include <utility>

#include <memlane/error.hpp>

#include "base/per_process.hpp"
#include "base/weak_table.hpp"
#include "device/gpus.hpp"
#include "pool/paused_addresses.hpp"
#include "sharing/exporter.hpp"

namespace memlane::detail::sharing {
namespace {

/// The loan of a run of whole pages, which ends with the last block that was lent from it.
class RunLoan {
 public:
  RunLoan(const MemoryView& run, bool opens_descriptors) {
    const auto offer = std::make_shared<Offer>(run, true);
    if (opens_descriptors) open_descriptors(*offer);
    loan_.pages = run.data();
    loan_.page_bytes = offer->pages.front().bytes;
    for (const auto& each : offer->descriptors) loan_.descriptors.push_back(each->number());
    loan_.handle = encode_new([&] { return handle_ = Exporter::instance().add(offer); });
  }
  ~RunLoan() { lender_.use_up(handle_.ticket, true); }
  RunLoan(const RunLoan&) = delete;
  RunLoan& operator=(const RunLoan&) = delete;

  [[nodiscard]] const Loan& loan() const noexcept { return loan_; }

 private:
  void open_descriptors(Offer& offer) try {
    if (std::ranges::adjacent_find(offer.pages, std::ranges::not_equal_to{}, &SharedPage::bytes) !=
        offer.pages.end()) {
      loan_.obstacle = "its pages differ in size";
      return;
    }
    offer.descriptors = offer.hold_descriptors();
  } catch (const DeviceError& error) {
    loan_.obstacle = error.what();
  }

  Exporter& lender_ = Exporter::instance();
  Handle handle_;
  Loan loan_;
};

struct BlockLoan {
  std::shared_ptr<const void> never_paused;
  std::shared_ptr<const RunLoan> run;
};

}  // namespace

std::shared_ptr<const Loan> lend(const MemoryView& block, bool opens_descriptors) {
  // The pages' address and size. They cannot change while a block that they all hold is lent.
  using Key = std::tuple<Address, std::size_t>;
  static constinit PerProcess<WeakTable<Key, const RunLoan>> runs;

  const auto lent = std::make_shared<BlockLoan>();
  lent->never_paused = forbid_pausing(block.data(), block.size_bytes());
  const std::vector<SharedPage> pages =
      exchange_for(block).pages_under(reinterpret_cast<Address>(block.data()), block.size_bytes());
  if (pages.empty()) return nullptr;
  const Address first = pages.front().address;
  const std::size_t bytes = pages.back().address + pages.back().bytes - first;
  lent->run = runs.get().find_or_make({first, bytes}, [&] {
    const MemoryView run = MemoryView::borrow(reinterpret_cast<void*>(first), bytes, block.device(),
                                              {.kind = block.kind()});
    return std::make_shared<const RunLoan>(run, opens_descriptors);
  });
  return {lent, &lent->run->loan()};
}

void* allocation_under(const MemoryView& block) {
  const PointerInfo found = identify_pointer(block.data());
  const Address end = reinterpret_cast<Address>(block.data()) + block.size_bytes();
  const bool covers = found.kind == MemoryKind::device && end <= found.end;
  return covers ? reinterpret_cast<void*>(found.begin) : nullptr;
}

}  // namespace memlane::detail::sharing
