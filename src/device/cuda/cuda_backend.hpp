#pragma once

#include "device/cuda/cached_answer.hpp"
#include "device/cuda/capture_watch.hpp"
#include "device/cuda/context.hpp"
#include "device/cuda/cuda_kernels.hpp"
#include "device/cuda/gpu_exchange.hpp"
#include "device/cuda/gpu_memory.hpp"
#include "device/cuda/host_calls.hpp"
#include "device/cuda/joined_captures.hpp"
#include "device/cuda/other_contexts.hpp"
#include "device/gpu.hpp"

namespace memlane::detail::cuda {

class CudaBackend final : public Gpu {
 public:
  CudaBackend(const Driver& driver, int index) noexcept;

  [[nodiscard]] const Context& context() const noexcept { return context_; }

  [[nodiscard]] bool is_fatal(int code) const noexcept override;
  [[nodiscard]] std::string model() const override;
  [[nodiscard]] MemInfo mem_info() const override;
  MemorySource& memory(MemoryKind kind) override;

  NativeStream create_stream() override;
  void destroy_stream(NativeStream stream) noexcept override;
  [[nodiscard]] bool is_default(NativeStream stream) const noexcept override;
  [[nodiscard]] bool owns_null_stream() const override;
  void check_stream(NativeStream stream) const override;
  [[nodiscard]] std::uint64_t stream_id(NativeStream stream) const override;
  [[nodiscard]] bool known_idle(NativeStream stream) const override;
  void synchronize(NativeStream stream) override;
  [[nodiscard]] std::shared_ptr<const void> use_context(
      NativeStream stream, const std::weak_ptr<const void>& graph) override;
  [[nodiscard]] bool is_in_primary_context(NativeStream stream) const override;
  [[nodiscard]] bool has_other_contexts() const noexcept override {
    return other_contexts_.any_in_use();
  }
  void drain() override;
  void enqueue(NativeStream stream, std::function<void()> work) override;

  std::shared_ptr<NativeEvent> create_event() override;
  void wait(NativeStream stream, const NativeEvent& event) override;

  [[nodiscard]] CaptureStatus capture_status(NativeStream stream) const override;
  [[nodiscard]] CaptureStatus capture_status_here(NativeStream stream) const override;
  [[nodiscard]] bool known_not_capturing(NativeStream stream) const noexcept override;
  void note_new(NativeStream stream) noexcept override { capture_watch_.note_new(stream); }
  void note_user(NativeStream stream) noexcept override { capture_watch_.note_user(stream); }
  void expect_capture(NativeStream stream) noexcept override { capture_watch_.expect(stream); }
  [[nodiscard]] bool between_captures(NativeStream stream, FunctionRef touch) override {
    return capture_watch_.between_captures(stream, touch);
  }
  [[nodiscard]] std::uint64_t capture_id(NativeStream stream) const override {
    return joined_.id_on(stream);
  }
  [[nodiscard]] std::shared_ptr<GraphCapture> join_capture(NativeStream stream) override;
  [[nodiscard]] bool is_in_joined_capture(NativeStream stream) override {
    return joined_.recall(stream).capture != nullptr;
  }
  [[nodiscard]] CaptureVisit visit_capture(NativeStream stream) override;

  void copy(Location to, Location from, std::size_t bytes, NativeStream stream) override;
  void fill(void* pointer, std::byte value, std::size_t bytes, NativeStream stream) override;
  [[nodiscard]] const Kernels* kernels() override;

  [[nodiscard]] bool is_in_use() const noexcept override { return context_.is_open(); }
  [[nodiscard]] bool is_foreign(NativeStream stream) const override;
  [[nodiscard]] bool follow_foreign(NativeStream stream, NativeStream foreign) override;
  bool open_pages_to(int peer) override { return device_memory_.open_to(peer); }
  [[nodiscard]] bool is_spilled(Address address) { return device_memory_.is_spilled(address); }
  [[nodiscard]] PageExchange& page_exchange() noexcept override { return exchange_; }

  [[nodiscard]] MemorySource& staging_memory() noexcept override { return staging_memory_; }

  [[nodiscard]] bool has_host_calls() const noexcept override { return host_calls_.any_pending(); }
  [[nodiscard]] bool reaches_pageable_memory() const override;
  void pin(const void* pointer, std::size_t bytes) override;
  void unpin(const void* pointer) noexcept override;

 private:
  [[nodiscard]] bool is_current_on_this_gpu() const;
  /// Null if the stream's capture is invalidated, since the driver does not tell then.
  [[nodiscard]] CUcontext owner_of(NativeStream stream) const;
  /// The context of a stream that is being captured. The primary one stands for its green ones.
  /// Null if it is another GPU's.
  [[nodiscard]] CUcontext capturing_context(NativeStream stream) const;

  const Driver& driver_;
  Context context_;
  OtherContexts other_contexts_{context_};
  GpuMemory device_memory_{context_, MemoryKind::device};
  GpuMemory pinned_memory_{context_, MemoryKind::pinned, &other_contexts_};
  GpuMemory staging_memory_{context_, MemoryKind::pinned};
  GpuMemory managed_memory_{context_, MemoryKind::managed};
  GpuExchange exchange_{context_, device_memory_};
  CaptureWatch capture_watch_{context_};
  JoinedCaptures joined_{context_, other_contexts_};
  HostCalls host_calls_;
  CudaKernels kernels_{context_};
  CachedAnswer reaches_pageable_memory_;
};

}  // namespace memlane::detail::cuda
