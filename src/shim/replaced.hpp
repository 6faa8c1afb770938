// The driver's symbols that the shim replaces, each with its handler. The program gets the driver's
// own function for every other. None has any arguments but integers and pointers.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): `handler` names a template
/// A function that exists once for each meaning of the null stream. `symbol` is expanded here, so
/// it must not be one that cuda.h renames.
#define MEMLANE_FOR_BOTH_STREAMS(X, symbol, suffix, handler) \
  X(symbol, handler<NullStream::legacy>)                     \
  X(symbol##suffix, handler<NullStream::per_thread>)
// NOLINTEND(bugprone-macro-parentheses)

#define MEMLANE_REPLACED_SYMBOLS(X) \
  MEMLANE_SYMBOLS_OF_UP_TO_SIX(X) MEMLANE_SYMBOLS_OF_EIGHT(X) MEMLANE_SYMBOLS_OF_NINE(X)

// They are listed by the number of their arguments, since those past the sixth are on the stack.
#define MEMLANE_SYMBOLS_OF_NINE(X)     \
  X(cuMemcpyBatchAsync, copy_batch_v1) \
  X(cuMemcpyBatchAsync_ptsz, copy_batch_v1)

#define MEMLANE_SYMBOLS_OF_EIGHT(X)    \
  X(cuMemcpyBatchAsync_v2, copy_batch) \
  X(cuMemcpyBatchAsync_v2_ptsz, copy_batch)

#define MEMLANE_SYMBOLS_OF_UP_TO_SIX(X)                                           \
  X(cuGetProcAddress, look_up_without_status)                                     \
  X(cuGetProcAddress_v2, look_up)                                                 \
  X(cuMemAlloc_v2, allocate_device)                                               \
  X(cuMemAllocPitch_v2, allocate_pitched)                                         \
  X(cuMemAllocHost_v2, allocate_pinned)                                           \
  X(cuMemHostAlloc, allocate_pinned_with_flags)                                   \
  X(cuMemFree_v2, free_device)                                                    \
  X(cuMemFreeHost, free_pinned)                                                   \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemFreeAsync, _ptsz, free_in_order)               \
  X(cuMemGetInfo_v2, get_memory_info)                                             \
  X(cuMemGetAddressRange_v2, naming<2>)                                           \
  X(cuPointerGetAttribute, get_attribute)                                         \
  X(cuPointerGetAttributes, get_attributes)                                       \
  X(cuPointerSetAttribute, retiring<2>)                                           \
  X(cuIpcGetMemHandle, retiring<1>)                                               \
  X(cuMemGetHandleForAddressRange, retiring<1>)                                   \
  X(cuMemRetainAllocationHandle, retiring<1>)                                     \
  X(cuMemGetAccess, retiring<2>)                                                  \
  X(cuMemHostGetDevicePointer_v2, naming<1>)                                      \
  X(cuMemHostGetFlags, naming<1>)                                                 \
  X(cuMemsetD8_v2, using_now<0>)                                                  \
  X(cuMemsetD8_v2_ptds, using_now<0>)                                             \
  X(cuMemsetD8Async, filling_async<3>)                                            \
  X(cuMemsetD8Async_ptsz, filling_async<3>)                                       \
  X(cuMemsetD16_v2, using_now<0>)                                                 \
  X(cuMemsetD16_v2_ptds, using_now<0>)                                            \
  X(cuMemsetD16Async, filling_async<3>)                                           \
  X(cuMemsetD16Async_ptsz, filling_async<3>)                                      \
  X(cuMemsetD32_v2, using_now<0>)                                                 \
  X(cuMemsetD32_v2_ptds, using_now<0>)                                            \
  X(cuMemsetD32Async, filling_async<3>)                                           \
  X(cuMemsetD32Async_ptsz, filling_async<3>)                                      \
  X(cuMemsetD2D8_v2, using_now<0>)                                                \
  X(cuMemsetD2D8_v2_ptds, using_now<0>)                                           \
  X(cuMemsetD2D8Async, filling_async<5>)                                          \
  X(cuMemsetD2D8Async_ptsz, filling_async<5>)                                     \
  X(cuMemsetD2D16_v2, using_now<0>)                                               \
  X(cuMemsetD2D16_v2_ptds, using_now<0>)                                          \
  X(cuMemsetD2D16Async, filling_async<5>)                                         \
  X(cuMemsetD2D16Async_ptsz, filling_async<5>)                                    \
  X(cuMemsetD2D32_v2, using_now<0>)                                               \
  X(cuMemsetD2D32_v2_ptds, using_now<0>)                                          \
  X(cuMemsetD2D32Async, filling_async<5>)                                         \
  X(cuMemsetD2D32Async_ptsz, filling_async<5>)                                    \
  X(cuMemcpyAtoD_v2, using_now<0>)                                                \
  X(cuMemcpyAtoD_v2_ptds, using_now<0>)                                           \
  X(cuMemcpyDtoA_v2, using_now<2>)                                                \
  X(cuMemcpyDtoA_v2_ptds, using_now<2>)                                           \
  X(cuMemcpy3DBatchAsync, copy_3d_batch_v1)                                       \
  X(cuMemcpy3DBatchAsync_ptsz, copy_3d_batch_v1)                                  \
  X(cuMemcpy3DBatchAsync_v2, copy_3d_batch)                                       \
  X(cuMemcpy3DBatchAsync_v2_ptsz, copy_3d_batch)                                  \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpyDtoD_v2, _ptds, copy_across)                \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpyDtoDAsync_v2, _ptsz, copy_across_async)     \
  X(cuMemcpyPeer, copy_between_peers)                                             \
  X(cuMemcpyPeer_ptds, copy_between_peers)                                        \
  X(cuMemcpyPeerAsync, copy_between_peers)                                        \
  X(cuMemcpyPeerAsync_ptsz, copy_between_peers)                                   \
  X(cuMemcpy3DPeer, copy_3d_between_peers)                                        \
  X(cuMemcpy3DPeer_ptds, copy_3d_between_peers)                                   \
  X(cuMemcpy3DPeerAsync, copy_3d_between_peers)                                   \
  X(cuMemcpy3DPeerAsync_ptsz, copy_3d_between_peers)                              \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpy, _ptds, copy_any)                          \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpyAsync, _ptsz, copy_any_async)               \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpyHtoD_v2, _ptds, copy_up)                    \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpyHtoDAsync_v2, _ptsz, copy_up_async)         \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpyDtoH_v2, _ptds, copy_down)                  \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpyDtoHAsync_v2, _ptsz, copy_down_async)       \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpy2D_v2, _ptds, copy_2d)                      \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpy2DUnaligned_v2, _ptds, copy_2d)             \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpy2DAsync_v2, _ptsz, copy_2d_async)           \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpy3D_v2, _ptds, copy_3d)                      \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemcpy3DAsync_v2, _ptsz, copy_3d_async)           \
  X(cuStreamBeginCapture, begin_capture<NullStream::legacy>)                      \
  X(cuStreamBeginCapture_ptsz, begin_capture<NullStream::per_thread>)             \
  MEMLANE_FOR_BOTH_STREAMS(X, cuStreamBeginCapture_v2, _ptsz, begin_capture)      \
  MEMLANE_FOR_BOTH_STREAMS(X, cuStreamBeginCaptureToGraph, _ptsz, begin_capture)  \
  MEMLANE_FOR_BOTH_STREAMS(X, cuStreamEndCapture, _ptsz, end_capture)             \
  X(cuCtxCreate_v2, create_context<2>)                                            \
  X(cuCtxCreate_v3, create_context<4>)                                            \
  X(cuCtxCreate_v4, create_context<3>)                                            \
  X(cuCtxDestroy, destroy_context)                                                \
  X(cuCtxDestroy_v2, destroy_context)                                             \
  X(cuCtxDetach, detach_context)                                                  \
  X(cuDevicePrimaryCtxRetain, retain_primary)                                     \
  X(cuDevicePrimaryCtxRelease, release_primary)                                   \
  X(cuDevicePrimaryCtxRelease_v2, release_primary)                                \
  X(cuDevicePrimaryCtxReset, reset_primary)                                       \
  X(cuDevicePrimaryCtxReset_v2, reset_primary)                                    \
  X(cuCtxEnablePeerAccess, enable_peer_access)                                    \
  X(cuGreenCtxCreate, create_green_context)                                       \
  X(cuMemCreate, create_page)                                                     \
  X(cuMemRelease, release_page)                                                   \
  X(cuMemAddressReserve, reserve_range)                                           \
  X(cuMemAddressFree, free_range)                                                 \
  X(cuMemMap, map_page)                                                           \
  X(cuMemUnmap, unmap_page)                                                       \
  X(cuMemSetAccess, set_page_access)                                              \
  X(cuMemExportToShareableHandle, export_page)                                    \
  X(cuMulticastAddDevice, join_multicast)                                         \
  X(cuMemPoolSetAccess, open_pool_to_peers)                                       \
  X(cuMemAllocManaged, needing_host_memory)                                       \
  X(cuMemAllocAsync, needing_bytes)                                               \
  X(cuMemAllocAsync_ptsz, needing_bytes)                                          \
  MEMLANE_FOR_BOTH_STREAMS(X, cuMemAllocFromPoolAsync, _ptsz, allocate_from_pool) \
  X(cuMemHostRegister_v2, needing_host_memory)                                    \
  X(cuArrayCreate_v2, needing_memory)                                             \
  X(cuArray3DCreate_v2, needing_memory)                                           \
  X(cuMipmappedArrayCreate, needing_memory)                                       \
  X(cuCtxSetLimit, needing_bytes)                                                 \
  X(cuModuleLoad, needing_memory)                                                 \
  X(cuModuleLoadData, needing_memory)                                             \
  X(cuModuleLoadDataEx, needing_memory)                                           \
  X(cuModuleLoadFatBinary, needing_memory)                                        \
  X(cuGraphInstantiate, instantiate_graph)                                        \
  X(cuGraphInstantiate_v2, instantiate_graph)                                     \
  X(cuGraphInstantiateWithFlags, instantiate_graph)                               \
  X(cuGraphInstantiateWithParams, instantiate_graph)                              \
  X(cuGraphInstantiateWithParams_ptsz, instantiate_graph)
