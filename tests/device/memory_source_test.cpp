#include "device/memory_source.hpp"

#include <memlane/error.hpp>

#include "kit/chunk.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

using detail::Address;

void* pointer_to(Address address) { return reinterpret_cast<void*>(address); }

using Chunks = BackendTest;

TEST_P(Chunks, AreAlignedAndHoldTheirBytes) {
  const Stream stream(device().is_host_accessible(kind()) ? Device::cpu() : device());
  for (const std::size_t bytes : {std::size_t{1}, 3 * kKiB, 5 * kMiB}) {
    const Chunk chunk(device(), bytes, kind());
    EXPECT_EQ(reinterpret_cast<Address>(chunk.data()) % 256, 0U);
    queue_fill(stream, chunk.data(), 9, bytes);
    EXPECT_TRUE(holds(stream, chunk.data(), 9, bytes));
  }
}

MEMLANE_TEST_ON(Chunks, every_kind());

using Pages = BackendTest;

TEST_P(Pages, MakeOneBufferAndKeepTheirBytesOnlyWhereTheyAlias) {
  detail::MemorySource& source = detail::Access::backend(device()).memory(kind());
  const detail::MemoryTraits traits = source.traits();
  if (!traits.virtual_memory) GTEST_SKIP() << "needs virtual memory management";
  const Stream stream(device());
  const std::size_t size = traits.granularity;
  const Address start = source.reserve(4 * size, 4 * size);
  EXPECT_EQ(start % (4 * size), 0U);
  const detail::PageHandle first = source.create_page(size);
  const detail::PageHandle second = source.create_page(size);
  source.map(start, size, first);
  source.map(start + size, size, second);
  queue_fill(stream, pointer_to(start), 7, 2 * size);
  EXPECT_TRUE(holds(stream, pointer_to(start), 7, 2 * size));

  EXPECT_TRUE(source.unmap(start, size));
  source.map(start + 2 * size, size, first);
  EXPECT_TRUE(holds(stream, pointer_to(start + 2 * size), traits.aliasing ? 7 : 0, size));

  EXPECT_TRUE(source.unmap(start + size, size));
  EXPECT_TRUE(source.unmap(start + 2 * size, size));
  source.release_page(first);
  source.release_page(second);
  source.unreserve(start, 4 * size);
}

TEST_P(Pages, RunOutWithATypedError) {
  detail::MemorySource& source = detail::Access::backend(device()).memory(kind());
  EXPECT_THROW(static_cast<void>(source.allocate_chunk(std::size_t{1} << 50)), OutOfMemory);
}

MEMLANE_TEST_ON(Pages, every_backend());

}  // namespace
}  // namespace memlane::testing
