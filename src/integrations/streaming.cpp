#include <memlane/detail/streaming.hpp>

#include <utility>

#include "integrations/allocator_state.hpp"
#include "residency/eviction.hpp"

namespace memlane::detail::framework {
namespace {

struct HeldCopy {
  Eviction* eviction = nullptr;
  Stream stream;
  Eviction::Use use;

  ~HeldCopy() {
    if (eviction != nullptr) eviction->finish_read(use, stream);
  }
};

}  // namespace

bool Streaming::is_wanted(const Allocator& allocator) noexcept {
  return allocator.state().core.state.heaps.spill.has_value();
}

Streaming::Streaming(Allocator& allocator, HoldThreads hold_threads)
    : allocator_(allocator), eviction_(Eviction::of(allocator.state().core, "spill")) {
  eviction_.set_framework(&allocator.state(), std::move(hold_threads));
}

Streaming::~Streaming() { eviction_.set_framework(nullptr, nullptr); }

bool Streaming::is_active() const noexcept { return eviction_.is_active(); }

bool Streaming::is_on_host(AddressRange range) const { return eviction_.bytes_on_host(range) != 0; }

std::shared_ptr<const void> Streaming::begin_read(const Read& read, NativeStream stream) {
  const PoolState& pool = allocator_.state().core.state;
  // A graph must have the range's own address. So must work under another context.
  const bool may_copy = eviction_.is_active() && can_borrow(allocator_.pool().device(), stream) &&
                        (stream == nullptr || pool.backend.known_not_capturing(stream));
  if (!may_copy) {
    static_cast<void>(eviction_.begin_read(read, {}));
    return nullptr;
  }
  const auto held = std::make_shared<HeldCopy>();
  held->stream = Stream::borrow(allocator_.pool().device(), stream);
  held->use = eviction_.begin_read(read, held->stream);
  if (held->use.copy == nullptr) return nullptr;
  held->eviction = &eviction_;
  return {held, reinterpret_cast<const void*>(held->use.address)};
}

void Streaming::note_write(AddressRange range) noexcept {
  if (eviction_.is_active()) eviction_.note_write(range);
}

void Streaming::note_escape(AddressRange range, std::unique_ptr<const BufferWatch> watch) {
  eviction_.note_escape(range, std::move(watch));
}

void Streaming::keep_resident(std::set<std::uintptr_t> blocks) {
  eviction_.keep_resident(std::move(blocks));
}

void Streaming::expect_state(bool is_expected) { eviction_.expect_state(is_expected); }

void Streaming::end_step() { eviction_.end_step(); }

void Streaming::note_state(AddressRange range, const MakeWatch& watch) {
  eviction_.note_state(range, watch);
}

void Streaming::note_lookup(AddressRange table, bool is_sparse, const MakeWatch& watch) {
  eviction_.note_lookup(table, is_sparse, watch);
}

bool Streaming::release_unused_ring() { return eviction_.release_unused_ring(); }

}  // namespace memlane::detail::framework
