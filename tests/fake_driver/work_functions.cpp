// The work that a stream can be given: fills, copies, host functions, and the kit's two kernels.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "fake_driver/call.hpp"
#include "fake_driver/capture.hpp"
#include "fake_driver/streams.hpp"
#include "kit/cuda/kernels.hpp"

namespace memlane::testing::fake {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// An upload of pageable memory up to this size does not wait for its stream.
constexpr std::size_t kLargestInlineUpload = std::size_t{64} << 10;

void read_span(Span span, std::uint8_t* to) {
  for (const Piece& piece : translate(span, nullptr)) {
    piece.storage->read(piece.offset, to, piece.bytes);
    to += piece.bytes;
  }
}

void write_span(Span span, const std::uint8_t* from) {
  for (const Piece& piece : translate(span, nullptr)) {
    piece.storage->write(piece.offset, from, piece.bytes);
    from += piece.bytes;
  }
}

std::uint8_t* host_pointer(CUdeviceptr address) { return reinterpret_cast<std::uint8_t*>(address); }

void copy_now(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  if (is_pageable(to) && is_pageable(from)) {
    std::memmove(host_pointer(to), host_pointer(from), bytes);
  } else if (is_pageable(to)) {
    read_span({from, bytes}, host_pointer(to));
  } else if (is_pageable(from)) {
    write_span({to, bytes}, host_pointer(from));
  } else {
    Bytes buffer(std::min(bytes, kGranularity));
    for (std::size_t done = 0; done < bytes; done += buffer.size()) {
      const std::size_t length = std::min(buffer.size(), bytes - done);
      read_span({from + done, length}, buffer.data());
      write_span({to + done, length}, buffer.data());
    }
  }
}

void queue_copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  const auto queue = queue_of(stream);
  check_usable(*queue);
  if (bytes == 0) return;
  require(to != 0 && from != 0);
  if (Span{to, bytes}.overlaps({from, bytes})) {
    refuse_misuse("the two ranges overlap", CUDA_ERROR_INVALID_VALUE);
  }
  Work work{.is_copy = true, .run = [=] { copy_now(to, from, bytes); }};
  if (!is_pageable(to)) work.spans.push_back({to, bytes});
  if (!is_pageable(from)) work.spans.push_back({from, bytes});
  if (queue->capture || work.spans.size() == 2) return submit(*queue, std::move(work));
  if (is_pageable(to)) {
    submit(*queue, std::move(work));
    wait_until(mark_end(*queue));
    return require_healthy(queue->gpu);
  }
  // An upload returns once its source is staged, which is before the bytes arrive.
  if (bytes > kLargestInlineUpload) wait_until(mark_end(*queue));
  work.run = [to, staged = Bytes(host_pointer(from), host_pointer(from) + bytes)] {
    write_span({to, staged.size()}, staged.data());
  };
  submit(*queue, std::move(work));
}

/// Whether `address` is on a page that the device which holds `other` was not given access to.
bool is_closed_to_peer(CUdeviceptr address, CUdeviceptr other) {
  const std::vector<Piece> mine = translate({address, 1}, nullptr);
  const std::vector<Piece> theirs = translate({other, 1}, nullptr);
  return !mine.empty() && !theirs.empty() && mine.front().storage->origin() == Origin::page &&
         translate({address, 1}, theirs.front().storage->gpu()).empty();
}

void copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  require(!is_closed_to_peer(to, from) && !is_closed_to_peer(from, to));
  queue_copy(to, from, bytes, stream);
}

void copy_between_peers(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                        CUcontext from_context, std::size_t bytes, CUstream stream) {
  for (const auto& [address, context] : {std::pair(to, to_context), {from, from_context}}) {
    if (translate({address, 1}, &gpu_of(context)).empty()) {
      refuse_misuse("an address is not in the context given for it", CUDA_ERROR_INVALID_VALUE);
    }
  }
  queue_copy(to, from, bytes, stream);
}

void fill(CUdeviceptr address, unsigned char value, std::size_t bytes, CUstream stream) {
  const auto queue = queue_of(stream);
  if (bytes == 0) return;
  require(address != 0 && !is_pageable(address));
  const Span span{address, bytes};
  submit(*queue, {.spans = {span}, .run = [=] {
                    for (const Piece& piece : translate(span, nullptr)) {
                      piece.storage->fill(piece.offset, value, piece.bytes);
                    }
                  }});
}

void launch_host_function(CUstream stream, CUhostFn function, void* argument) {
  submit(*queue_of(stream), {.is_host_function = true, .run = [=] { function(argument); }});
}

template <typename T>
T parameter(void** parameters, std::size_t index) {
  return *static_cast<const T*>(parameters[index]);
}

Work stall_kernel(void** parameters) {
  const std::atomic_ref flag(*parameter<std::uint32_t*>(parameters, 0));
  const std::chrono::nanoseconds time_out(parameter<std::uint64_t>(parameters, 1));
  return {.can_end = [=](std::chrono::nanoseconds held) {
    if (held >= time_out) flag.store(1);
    return flag.load() != 0;
  }};
}

Work check_kernel(void** parameters) {
  const std::atomic_ref flag(*parameter<std::uint32_t*>(parameters, 0));
  const Span span{parameter<CUdeviceptr>(parameters, 1), parameter<std::uint64_t>(parameters, 2)};
  const auto value = static_cast<std::uint8_t>(parameter<std::uint32_t>(parameters, 3));
  return {.spans = {span}, .run = [=] {
            for (const Piece& piece : translate(span, nullptr)) {
              if (!piece.storage->holds(piece.offset, value, piece.bytes)) flag.store(1);
            }
          }};
}

/// A kernel's handle is the address of the function that makes its work.
using Kernel = Work (*)(void** parameters);

void load_module(CUmodule* module, const void* /*image*/) {
  Gpu& gpu = current_gpu();
  wait_for_device(gpu);
  *module = reinterpret_cast<CUmodule>(&gpu);
}

void get_kernel(CUfunction* function, CUmodule /*module*/, const char* name) {
  const bool is_stall = std::strcmp(name, kStallKernel) == 0;
  require(is_stall || std::strcmp(name, kCheckKernel) == 0, CUDA_ERROR_NOT_FOUND);
  *function = reinterpret_cast<CUfunction>(is_stall ? stall_kernel : check_kernel);
}

void launch_kernel(CUfunction function, unsigned blocks, unsigned /*grid_y*/, unsigned /*grid_z*/,
                   unsigned threads, unsigned /*block_y*/, unsigned /*block_z*/,
                   unsigned /*shared_bytes*/, CUstream stream, void** parameters,
                   void** /*extra*/) {
  const auto queue = queue_of(stream);
  require(blocks > 0 && threads > 0);
  require(&queue->gpu == &current_gpu(), CUDA_ERROR_INVALID_HANDLE);
  submit(*queue, reinterpret_cast<Kernel>(function)(parameters));
}

}  // namespace

Functions work_functions() {
  return {MEMLANE_OFFER(cuMemcpyAsync, 4000, copy),
          MEMLANE_OFFER(cuMemcpyPeerAsync, 4000, copy_between_peers),
          MEMLANE_OFFER(cuMemsetD8Async, 3020, fill),
          MEMLANE_OFFER(cuLaunchHostFunc, 10000, launch_host_function),
          MEMLANE_OFFER(cuModuleLoadData, 2000, load_module),
          MEMLANE_OFFER(cuModuleGetFunction, 2000, get_kernel),
          MEMLANE_OFFER(cuLaunchKernel, 4000, launch_kernel)};
}

}  // namespace memlane::testing::fake
