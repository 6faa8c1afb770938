#include "pool/debug/pool_recorder.hpp"

#include <vector>

#include "origin/watchers.hpp"

namespace memlane::detail {
namespace {

std::uint64_t number_of(const Stream& stream) noexcept {
  return reinterpret_cast<Address>(stream.native());
}

}  // namespace

PoolRecorder::~PoolRecorder() {
  recording::note_close(subject_);
  subject_.introduced_to.store(0);  // The heaps have yet to return their memory.
}

void PoolRecorder::introduce() noexcept {
  if (pool_.backend.is_lost()) return;
  try {
    const std::vector<Reports::Holding> blocks = reports_.holdings();
    std::vector<recording::LiveRecord> live;
    live.reserve(blocks.size());
    for (const Reports::Holding& block : blocks) {
      live.push_back({block.address,
                      {recording::kNoStream, block.bytes, kDefaultAlignment, block.scope,
                       block.site, block.name}});
    }
    recording::introduce(subject_, facts(), reports_.reservations().current, live);
  } catch (const std::bad_alloc&) {
    // The pool's next call tries again.
  }
}

void PoolRecorder::note_free(Address address, const Stream& stream) {
  if (is_recording()) recording::note_free(subject_, number_of(stream), address);
}

void PoolRecorder::note_use(Address address, const Stream& stream) {
  if (is_recording()) recording::note_use(subject_, number_of(stream), address);
}

void PoolRecorder::note_size(Address address, std::size_t bytes, const Origin& origin,
                             bool is_new) {
  if (!is_watching(Watcher::recorder)) return;
  // The introduction tells of the block as it is now.
  if (!recording::is_introduced(subject_)) return introduce();
  if (!is_new) recording::note_free(subject_, 0, address);
  recording::note_allocation(subject_, address, request_of(bytes, {}, kDefaultAlignment, origin));
}

void PoolRecorder::note_failure(std::size_t bytes, const Origin& origin, const OutOfMemory& error) {
  if (!is_recording()) return;
  recording::note_failure(subject_, request_of(bytes, {}, kDefaultAlignment, origin),
                          error.figures().free_bytes);
}

void PoolRecorder::note_rename(const void* pointer, std::string_view name) {
  if (pool_.backend.is_lost() || !is_recording()) return;
  recording::note_rename(subject_, reinterpret_cast<Address>(pointer), name);
}

void PoolRecorder::note_limit() {
  if (is_watching(Watcher::recorder)) recording::note_facts(subject_, facts());
}

recording::Request PoolRecorder::request_of(std::size_t bytes, const Stream& stream,
                                            std::size_t alignment, const Origin& origin) noexcept {
  return {number_of(stream), bytes, alignment, origin.scope, origin.site, origin.name_or_empty()};
}

bool PoolRecorder::is_recording() {
  if (!is_watching(Watcher::recorder)) return false;
  if (!recording::is_introduced(subject_)) [[unlikely]] {
    introduce();
  }
  return true;
}

recording::PoolFacts PoolRecorder::facts() {
  return {pool_.backend.name(), to_string(pool_.settings.kind), reports_.limit().value_or(0)};
}

}  // namespace memlane::detail
