#include "residency/streamer.hpp"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "base/message.hpp"
#include "device/access.hpp"
#include "pool/paused_addresses.hpp"
#include "pool/transfer_calls.hpp"
#include "residency/queued_copy.hpp"

namespace memlane::detail {
namespace {

/// Several layers, so that a fetch starts early even where few buffers are evicted.
constexpr std::size_t kUsesForeseen = 64;
/// A copy that is used again and again drops the events of the uses that are over, from here on.
constexpr std::size_t kMostUsesKept = 8;

}  // namespace

AddressRange Streamer::on_host(AddressRange range) const {
  if (!spill_.is_in_use) return {};
  const PoolLock lock(pool_);
  return spill_.on_host(range);
}

FetchRing::Copy* Streamer::hold(AddressRange range, TrackedBuffer* buffer, const Stream& stream) {
  FetchRing::Copy* copy = buffer != nullptr ? ring.find(range) : nullptr;
  if (copy != nullptr) {
    stream.wait(copy->arrival);
  } else {
    copy = ring.place(range, stream, plan_);
    if (copy == nullptr) copy = ring.place(range, stream, 0);
    if (copy == nullptr) return nullptr;
    fill(*copy, range, stream);
    if (buffer != nullptr) copy->home = range.begin;
  }
  if (copy->uses.size() >= kMostUsesKept) std::erase_if(copy->uses, std::mem_fn(&Event::ready));
  copy->uses.reserve(copy->uses.size() + static_cast<std::size_t>(copy->holds) + 1);
  copy->wanted_in = 0;
  ++copy->holds;
  return copy;
}

void Streamer::release(FetchRing::Copy& copy, const Stream& stream) noexcept {
  try {
    try {
      copy.uses.push_back(stream.record());
    } catch (const std::exception&) {
      pool_.backend.drain();
    }
    --copy.holds;
  } catch (...) {
    report_current_exception("ending the use of a fetched copy, whose room stays taken");
  }
}

void Streamer::write_back(FetchRing::Copy& copy, AddressRange home, const Stream& stream) {
  for (const Event& use : copy.uses) stream.wait(use);
  queue_copy(pool_.backend, home.begin, copy.address, copy.bytes, stream.native());
  copy.arrival = stream.record();
}

void Streamer::fetch_ahead() {
  if (ring.bytes() == 0) return;
  // All the copies that are wanted are marked first, so that none gives way to a later one.
  ++plan_;
  std::vector<TrackedBuffer*> missing;
  std::size_t bytes = 0;
  for (std::size_t skipped = 0; skipped != kUsesForeseen && bytes < ring.bytes(); ++skipped) {
    const Address address = buffers.order().ahead(skipped);
    if (address == 0) break;
    TrackedBuffer* buffer = buffers.at(address);
    if (buffer == nullptr || !buffer->may_fetch_ahead) continue;
    const std::size_t size = buffer->range.end - buffer->range.begin;
    if (size >= ring.bytes()) continue;
    bytes += size;
    if (FetchRing::Copy* copy = ring.find(buffer->range)) {
      copy->wanted_in = plan_;
    } else {
      missing.push_back(buffer);
    }
  }
  for (TrackedBuffer* buffer : missing) {
    if (!fetch_ahead(*buffer)) return;
  }
}

bool Streamer::fetch_ahead(TrackedBuffer& buffer) {
  const AddressRange range = buffer.range;
  if (!buffer.may_fetch_ahead || buffer.holds != 0 || ring.find(range) != nullptr) return true;
  if (is_suspended) return false;
  const TransferCall call;  // A pause either shows below, or waits for this copy.
  const AddressRange host_part = on_host(range);
  const auto is_gone = [&] { return buffer.watch && buffer.watch->is_gone(); };
  if (host_part.begin == host_part.end || is_paused(range) || is_gone()) {
    if (buffer.watch) forget_copies({range.begin, range.begin + 1});
    if (host_part.begin == host_part.end) buffer.may_fetch_ahead = false;
    return true;
  }
  FetchRing::Copy* copy = ring.place(range, side_stream(), plan_);
  if (copy == nullptr) return false;
  side_stream_.wait(buffer.last_use);
  // Another thread may drop a framework's buffer. Its pages then go after a barrier that begins
  // later than its free, and so later than this lock.
  const PoolLock lock(pool_);
  if (is_gone()) return true;
  fill(*copy, range, side_stream_);
  copy->home = range.begin;
  return true;
}

void Streamer::forget_copies(AddressRange range) noexcept {
  buffers.for_each_watched(range, [&](TrackedBuffer& buffer) {
    if (std::exchange(buffer.may_fetch_ahead, false)) ring.drop(buffer.range);
  });
}

const Stream& Streamer::side_stream() {
  if (!side_stream_) side_stream_ = Stream(Access::device(pool_.backend));
  return side_stream_;
}

void Streamer::fill(FetchRing::Copy& copy, AddressRange range, const Stream& stream) {
  try {
    queue_copy(pool_.backend, copy.address, range.begin, copy.bytes, stream.native());
    copy.arrival = stream.record();
  } catch (...) {
    ++copy.holds;  // Nothing will tell when a copy that was queued is over.
    throw;
  }
  spill_.fetched_bytes += copy.bytes;
}

}  // namespace memlane::detail
