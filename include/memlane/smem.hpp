// Typed tiles in a kernel's shared memory. It is header-only, needs C++17 and nothing else of
// memlane, and compiles with nvcc, NVRTC and plain host compilers.
#pragma once

#include <memlane/smem/architecture.hpp>
#include <memlane/smem/banks.hpp>
#include <memlane/smem/layout.hpp>
#include <memlane/smem/manager.hpp>
#include <memlane/smem/plan.hpp>
#include <memlane/smem/tile.hpp>

#ifndef __CUDACC_RTC__
#include <memlane/smem/table.hpp>
#ifdef __CUDACC__
#include <memlane/smem/launch.hpp>
#endif
#endif
