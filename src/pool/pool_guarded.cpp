// Finding plots for guarded blocks, and taking them back. `guard/sentry.hpp` has the words.
#include <algorithm>
#include <bit>
#include <utility>

#include <memlane/error.hpp>

#include "pool/pool_core.hpp"

namespace memlane::detail {

void* PoolCore::allocate_guarded(std::size_t bytes, const Stream& stream, std::size_t alignment,
                                 const Origin& origin) {
  backend_.require_usable("allocate");
  // The plain path has the errors for these.
  if (!std::has_single_bit(alignment) || (bytes | alignment) > stock_.ledger.traits.capacity) {
    return nullptr;
  }
  {
    Caller caller;
    identify(backend_, caller, stream, "allocate", Purpose::allocate);
    if (caller.is_in_capture()) return nullptr;
  }
  const std::size_t multiple = std::max(alignment, kDefaultAlignment);
  const std::size_t rounded = align_up(std::max<std::size_t>(bytes, 1), multiple);
  const std::size_t front = std::max(multiple, Sentry::kRedZone);
  Plot plot;
  Address address = 0;
  try {
    if (settings_.guard == GuardMode::strict && stock_.ledger.traits.virtual_memory) {
      plot = map_plot(front + rounded, multiple);
      address = plot.span.address + plot.span.bytes - rounded;
    } else {
      const std::size_t size = front + align_up(bytes, kDefaultAlignment) + Sentry::kRedZone;
      void* start = allocate_plainly(size, {}, multiple, nullptr, {.name = &plot_name_});
      plot.span = {reinterpret_cast<Address>(start), size};
      address = plot.span.address + front;
    }
  } catch (const OutOfMemory&) {
    throw inventory_.out_of_memory(bytes, alignment);  // With the size that was asked for.
  }
  sentry_->admit({address, bytes}, std::move(plot), origin);
  return reinterpret_cast<void*>(address);
}

Plot PoolCore::map_plot(std::size_t least_bytes, std::size_t alignment) {
  const std::size_t granularity = stock_.ledger.traits.granularity;
  alignment = std::max(alignment, granularity);
  const std::size_t bytes = align_up(least_bytes, alignment);
  const auto try_map = [&]() -> std::unique_ptr<FencedPages> {
    const Guard guard(*this);
    Ledger& ledger = stock_.ledger;
    if (stock_.limit && ledger.reserved + bytes > *stock_.limit) return nullptr;
    try {
      auto pages = std::make_unique<FencedPages>(ledger.call(), bytes, alignment, granularity);
      pages->map();
      ledger.add_reserved(bytes);
      live_.add_large(bytes);
      ++large_allocations_;
      return pages;
    } catch (const OutOfMemory&) {
      return nullptr;
    }
  };
  std::unique_ptr<FencedPages> pages = try_map();
  const auto attempt = [&] { return (pages = try_map()) != nullptr; };
  if (!pages && !reclaim_chain_.run({least_bytes, std::ref(attempt)})) fail(least_bytes, alignment);
  return {{pages->base(), bytes}, std::move(pages)};
}

void PoolCore::take_back_plot(const Plot& plot) {
  if (!plot.pages) return deallocate_idle_plainly(reinterpret_cast<void*>(plot.span.address));
  const Guard guard(*this);
  stock_.ledger.drop_reserved(plot.span.bytes);
  live_.remove_large(plot.span.bytes);
}

bool PoolCore::release_guarded(Address address, const Stream& stream) {
  Caller caller;
  if (stream) identify_for_free(caller, stream);  // It rejects another device's stream.
  try {
    if (caller.is_in_capture()) sentry_->record_use(address, backend_, stream);
  } catch (const DeviceError& error) {
    if (!backend_.is_fatal(error.code())) throw;
  }
  const bool is_ordinary = caller.kind != Caller::Kind::host && !caller.is_in_capture();
  return sentry_->release(address, is_ordinary ? stream : Stream());
}

std::vector<std::string> PoolCore::check_guards() {
  backend_.require_usable("check_guards");
  if (!sentry_) throw std::logic_error("check_guards: the pool is not in guard mode");
  sentry_->check(true);
  return sentry_->take_faults();
}

void PoolCore::check_guards_at_end() noexcept {
  try {
    if (sentry_ && !backend_.is_lost() && !is_parents_) sentry_->check(false);
  } catch (const std::exception&) {
    // The device has failed or shut down, which the program has heard of by itself.
  }
}

}  // namespace memlane::detail
