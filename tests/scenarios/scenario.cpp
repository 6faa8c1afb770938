#include "scenarios/scenario.hpp"

#include <array>

#include <memlane/error.hpp>

namespace memlane::testing {

std::ostream& operator<<(std::ostream& out, const Setting& setting) {
  constexpr std::array kPools = {"cpu", "cuda_pages", "cuda_chunks", "cuda_pinned"};
  constexpr std::array kStreams = {"owned", "with_owner", "borrowed", "bare"};
  return out << kPools.at(static_cast<std::size_t>(setting.pool)) << '_'
             << kStreams.at(static_cast<std::size_t>(setting.streams));
}

std::vector<Setting> with_every_stream(std::initializer_list<PoolSort> pools) {
  std::vector<Setting> settings;
  for (const PoolSort pool : pools) {
    for (const StreamSort streams :
         {StreamSort::owned, StreamSort::with_owner, StreamSort::borrowed, StreamSort::bare}) {
      settings.push_back({pool, streams});
    }
  }
  return settings;
}

std::vector<Setting> every_setting() {
  return with_every_stream(
      {PoolSort::cpu, PoolSort::gpu_pages, PoolSort::gpu_chunks, PoolSort::gpu_pinned});
}

std::vector<Setting> every_gpu_setting() {
  return with_every_stream({PoolSort::gpu_pages, PoolSort::gpu_chunks, PoolSort::gpu_pinned});
}

SortedStream::SortedStream(const Device& device, StreamSort sort) {
  if (sort == StreamSort::owned) {
    stream_ = Stream(device);
    return;
  }
  const ForeignStream& foreign = foreign_.emplace(device);
  if (sort == StreamSort::bare) {
    stream_ = foreign.handle();
  } else {
    stream_ = Stream::borrow(device, foreign.handle(),
                             sort == StreamSort::with_owner ? foreign.owner() : nullptr);
  }
}

void Scenario::SetUp() {
  if (GetParam().pool != PoolSort::cpu && gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
}

Device Scenario::device() {
  return GetParam().pool == PoolSort::cpu ? Device::cpu() : Device::cuda(0);
}

Pool Scenario::new_pool(std::optional<std::size_t> limit) {
  const PoolSort sort = GetParam().pool;
  return Pool(device(),
              {.limit = limit,
               .kind = sort == PoolSort::gpu_pinned ? MemoryKind::pinned : MemoryKind::device,
               .move_pages = sort != PoolSort::gpu_chunks});
}

void* filled_block(const Pool& pool, const Stream& stream, std::uint8_t value, std::size_t bytes) {
  void* block = pool.allocate(bytes, stream);
  queue_fill(stream, block, value, bytes);
  return block;
}

std::vector<void*> exhaust(const Pool& pool, const Stream& stream, std::uint8_t value,
                           std::size_t bytes) {
  std::vector<void*> blocks;
  try {
    while (true) blocks.push_back(filled_block(pool, stream, value, bytes));
  } catch (const OutOfMemory&) {
    return blocks;
  }
}

}  // namespace memlane::testing
