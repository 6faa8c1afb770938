// With MISTAKE set to 0 this compiles, as C++17. Each other value makes one mistake.
#include <memlane/smem.hpp>

#ifndef MISTAKE
#define MISTAKE 0
#endif

namespace {

using namespace memlane::smem;

enum Step { load, finish };
struct Stages : Buffer<TileArray<float, RowMajor<64, 64>, 5>, load> {};
struct Result : Buffer<Tile<float, RowMajor<64, 64>>, finish> {};
struct Stranger : Buffer<Array<int, 1>> {};
using Kernel = Plan<Stages, Result>;

static_assert(Kernel::require_fit<80>());

}  // namespace

float touch(void* base) {
  const auto memory = Kernel::open(base, Kernel::size_bytes);
#if MISTAKE == 1
  memory.phase<finish>().get<Stages>();
#elif MISTAKE == 2
  memory.get<Result>();
#elif MISTAKE == 3
  memory.get<Stranger>();
#elif MISTAKE == 4
  static_assert(Kernel::require_fit<75>());
#elif MISTAKE == 5
  static_assert(Kernel::require_fit<91>());
#elif MISTAKE == 6
  static_assert(Plan<Result, Result>::size_bytes != 0);
#elif MISTAKE == 7
  static_assert(Tile<float, Swizzled<8, 8, 48>>::storage_bytes != 0);
#elif MISTAKE == 8
  Tile<float, Padded<8, 8, 1>>(base).load<double>(0, 0);
#elif MISTAKE == 9
  Tile<float, ColumnMajor<8, 8>>(base).load<double>(0, 0);
#elif MISTAKE == 10
  Tile<float, RowMajor<8, 8>>(base).store(0, 0, 'x');
#endif
  return memory.phase<finish>().get<Result>()(0, 0);
}
