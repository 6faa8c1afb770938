#include "integrations/external_blocks.hpp"

#include <algorithm>

namespace memlane::detail::framework {

void add_external(PoolCore& core, AddressRange range, const Origin& origin) {
  PoolState& pool = core.state;
  const std::size_t bytes = range.end - range.begin;
  {
    const PoolLock lock(pool, "allocate");
    pool.external_blocks.emplace(range.begin, ExternalBlock{bytes, origin});
    pool.live.add_large(bytes);
    pool.heaps.account.add_reserved(bytes);
  }
  core.debug.recorder().note_size(range.begin, bytes, origin, true);
}

std::size_t remove_external(PoolCore& core, AddressRange range) {
  PoolState& pool = core.state;
  for (std::size_t removed = 0; !pool.backend.is_lost();) {
    AddressRange whole;
    Origin origin;
    {
      const PoolLock lock(pool);
      auto found = pool.external_blocks.lower_bound(range.end);
      if (found == pool.external_blocks.begin()) return removed;
      --found;
      whole = {found->first, found->first + found->second.bytes};
      if (whole.end <= range.begin) return removed;
      origin = found->second.origin;
      pool.live.remove_large(found->second.bytes);
      pool.heaps.account.drop_reserved(found->second.bytes);
      pool.external_blocks.erase(found);
    }
    core.debug.recorder().note_free(whole.begin, {});
    if (whole.begin < range.begin) add_external(core, {whole.begin, range.begin}, origin);
    if (range.end < whole.end) add_external(core, {range.end, whole.end}, origin);
    removed += std::min(whole.end, range.end) - std::max(whole.begin, range.begin);
  }
  return 0;
}

}  // namespace memlane::detail::framework
