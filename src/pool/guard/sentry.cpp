#include "pool/guard/sentry.hpp"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <mutex>
#include <utility>

#include <memlane/error.hpp>

#include "device/cpu/shadow.hpp"
#include "device/message.hpp"

namespace memlane::detail {
namespace {

/// The newest block stays even if it is larger.
constexpr std::size_t kQuarantineBytes = std::size_t{256} << 20;
constexpr std::size_t kQuarantineBlocks = 4096;
/// More than the one that a call can add.
constexpr std::size_t kPolledPerCall = 4;
constexpr std::size_t kAll = std::numeric_limits<std::size_t>::max();
/// A fault in a loop would otherwise fill the memory and the terminal.
constexpr std::size_t kMostFaults = 100;

Span zone_before(Span block, Span plot) noexcept {
  const std::size_t bytes = std::min(block.address - plot.address, Sentry::kRedZone);
  return {block.address - bytes, bytes};
}

Span zone_behind(Span block, Span plot) noexcept {
  const Address end = block.address + block.bytes;
  return {end, std::min(plot.address + plot.bytes - end, 2 * Sentry::kRedZone)};
}

}  // namespace

Sentry::Sentry(Backend& backend, MemoryKind kind, std::string place,
               std::function<void(const Plot&)> give_back)
    : backend_(backend),
      place_(std::move(place)),
      give_back_(std::move(give_back)),
      painter_(backend, kind) {}

void Sentry::admit(Span block, Plot plot, const Origin& origin) {
  try {
    advance(kPolledPerCall, false);
    auto guarded = std::make_unique<Guarded>(Guarded{block, {}, origin});
    const std::lock_guard guard(lock_);
    for (const Span zone : {zone_before(block, plot.span), zone_behind(block, plot.span)}) {
      painter_.paint(zone, Paint::red_zone);
      if (backend_.type() == DeviceType::cpu) forbid_access(zone.address, zone.bytes);
    }
    painter_.paint(block, Paint::fresh);
    painter_.finish();
    std::unique_ptr<Guarded>& entry = live_[block.address];
    totals_.plot_bytes += plot.span.bytes;
    totals_.pooled_plots += plot.pages ? 0 : 1;
    totals_.live_bytes += block.bytes;
    ++totals_.live_blocks;
    guarded->plot = std::exchange(plot, {});
    entry = std::move(guarded);
  } catch (...) {
    {
      const std::lock_guard guard(lock_);
      painter_.finish();
    }
    if (plot.pages) plot.pages->unmap();
    give_back_(plot);
    throw;
  }
}

bool Sentry::release(Address address, const Stream& stream) {
  std::unique_ptr<Guarded> guarded;
  {
    const std::lock_guard guard(lock_);
    const auto entry = live_.find(address);
    if (entry == live_.end()) return false;
    if (const std::string* name = entry->second->origin.name) entry->second->name = *name;
    guarded = std::move(live_.extract(entry).mapped());
    guarded->origin.name = &guarded->name;
    totals_.live_bytes -= guarded->block.bytes;
    --totals_.live_blocks;
  }
  try {
    // Poison that follows on the stream catches a write that is queued right after the free.
    if (stream && guarded->work.is_all_on(stream) &&
        backend_.capture_status(stream.native()) == CaptureStatus::none) {
      guarded->is_poisoned = painter_.paint_after(stream.native(), guarded->block, Paint::freed);
    }
    if (stream) guarded->work.add(backend_, stream);
    guarded->work.close();
    const std::lock_guard guard(lock_);
    waiting_.push_front(std::move(guarded));
  } catch (...) {
    static_cast<void>(guarded.release());  // Its work is unknown, so its memory stays out of use.
    throw;
  }
  advance(kPolledPerCall, false);
  return true;
}

bool Sentry::record_use(Address address, Backend& backend, const Stream& stream) {
  const std::lock_guard guard(lock_);
  const auto entry = live_.find(address);
  if (entry != live_.end()) entry->second->work.add(backend, stream);
  return entry != live_.end();
}

bool Sentry::with_block(Address address, const std::function<void(Origin&)>& visit) {
  const std::lock_guard guard(lock_);
  const auto entry = live_.find(address);
  if (entry != live_.end()) visit(entry->second->origin);
  return entry != live_.end();
}

void Sentry::for_each_block(const BlockVisitor& visit) {
  const std::lock_guard guard(lock_);
  for (const auto& [address, guarded] : live_) {
    visit(address, guarded->block.bytes, guarded->origin);
  }
}

Sentry::Totals Sentry::totals() {
  const std::lock_guard guard(lock_);
  return totals_;
}

std::size_t Sentry::advance(std::size_t most, bool empties_quarantine) {
  Queue leaving;
  {
    const std::lock_guard guard(lock_);
    for (std::size_t left = std::min(most, waiting_.size()); left != 0; --left) {
      Guarded& guarded = *waiting_.front();
      Queue* next = &waiting_;
      if (guarded.work.is_over()) {
        settle(guarded);
        next = guarded.plot.pages ? &leaving : &quarantine_;
        if (next == &quarantine_) quarantined_bytes_ += guarded.plot.span.bytes;
      }
      next->push_back(std::move(waiting_.front()));
      waiting_.pop_front();
    }
    const auto is_full = [&] {
      return quarantine_.size() > (quarantined_bytes_ > kQuarantineBytes ? 1 : kQuarantineBlocks);
    };
    while (empties_quarantine ? !quarantine_.empty() : is_full()) {
      inspect(*quarantine_.front(), true);
      quarantined_bytes_ -= quarantine_.front()->plot.span.bytes;
      leaving.push_back(std::move(quarantine_.front()));
      quarantine_.pop_front();
    }
  }
  for (const auto& guarded : leaving) {
    Plot& plot = guarded->plot;
    if (plot.pages) plot.pages->unmap();
    give_back_(plot);
    const std::lock_guard guard(lock_);
    uncount(plot);
    if (!plot.pages) continue;
    unmapped_.push_back(std::move(plot.pages));
    if (unmapped_.size() > kQuarantineBlocks) unmapped_.pop_front();
  }
  return leaving.size();
}

void Sentry::uncount(const Plot& plot) noexcept {
  totals_.plot_bytes -= plot.span.bytes;
  totals_.pooled_plots -= plot.pages ? 0 : 1;
}

void Sentry::settle(Guarded& guarded) {
  // Pages of its own are about to be unmapped, so this is the last look at them.
  inspect(guarded, guarded.plot.pages && guarded.is_poisoned);
  if (guarded.plot.pages) return;
  if (!guarded.is_poisoned) {
    painter_.paint(guarded.block, Paint::freed);
    painter_.finish();
    guarded.is_poisoned = true;
  }
  if (backend_.type() == DeviceType::cpu) forbid_access(guarded.block.address, guarded.block.bytes);
}

void Sentry::inspect(const Guarded& guarded, bool is_freed) {
  inspect(guarded, zone_before(guarded.block, guarded.plot.span), Paint::red_zone, "underrun of");
  inspect(guarded, zone_behind(guarded.block, guarded.plot.span), Paint::red_zone, "overrun of");
  if (is_freed) inspect(guarded, guarded.block, Paint::freed, "write after free to");
}

void Sentry::inspect(const Guarded& guarded, Span span, Paint paint, const char* fault) {
  const std::optional<Span> damage = painter_.find_damage(span, paint);
  if (damage) {
    painter_.paint(*damage, paint);  // So that it is reported once.
    painter_.finish();
  }
  if (backend_.type() == DeviceType::cpu) forbid_access(span.address, span.bytes);
  if (!damage || faults_.size() == kMostFaults) return;
  const auto first = static_cast<std::ptrdiff_t>(damage->address - guarded.block.address);
  const auto last = first + static_cast<std::ptrdiff_t>(damage->bytes) - 1;
  const std::string origin = describe_origin(guarded.origin);
  faults_.push_back(std::string(fault) + " " + (origin.empty() ? "a block" : origin) + " (" +
                    count_bytes(guarded.block.bytes) + " at " +
                    describe_pointer(reinterpret_cast<void*>(guarded.block.address)) + " on " +
                    place_ + "): written at offset " + std::to_string(first) +
                    (last > first ? ", and up to " + std::to_string(last) : ""));
  std::fprintf(stderr, "memlane: guard: %s\n", faults_.back().c_str());
  if (faults_.size() == kMostFaults) {
    std::fprintf(stderr, "memlane: guard: %zu faults on %s; no more are shown until check_guards\n",
                 kMostFaults, place_.c_str());
  }
}

void Sentry::wait_for_freed() {
  std::vector<std::shared_ptr<NativeEvent>> fences;
  {
    const std::lock_guard guard(lock_);
    for (const auto& guarded : waiting_) {
      if (guarded->work.is_over()) continue;
      fences.insert(fences.end(), guarded->work.fences().begin(), guarded->work.fences().end());
    }
  }
  for (const auto& fence : fences) {
    if (fence->can_be_awaited()) fence->synchronize();
  }
}

std::size_t Sentry::drain(bool may_wait) {
  if (may_wait) wait_for_freed();
  return advance(kAll, true);
}

bool Sentry::has_freed_blocks() {
  const std::lock_guard guard(lock_);
  return !waiting_.empty() || !quarantine_.empty();
}

void Sentry::check(bool may_wait) {
  if (may_wait) wait_for_freed();
  advance(kAll, false);
  const std::lock_guard guard(lock_);
  for (const auto& [address, guarded] : live_) inspect(*guarded, false);
  for (const auto& guarded : waiting_) inspect(*guarded, false);
  for (const auto& guarded : quarantine_) inspect(*guarded, true);
}

std::vector<std::string> Sentry::take_faults() {
  const std::lock_guard guard(lock_);
  return std::exchange(faults_, {});
}

}  // namespace memlane::detail
