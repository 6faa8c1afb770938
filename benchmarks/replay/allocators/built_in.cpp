#include "replay/allocators/built_in.hpp"

#include <gnu/libc-version.h>
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory_resource>
#include <new>

#include <memlane/pool.hpp>

namespace memlane::bench {
namespace {

class MemlaneAllocator final : public Allocator {
 public:
  explicit MemlaneAllocator(const AllocatorSetup& setup)
      : pool_(setup.device, {.limit = setup.limit}), streams_(setup.streams) {}

  void* allocate(std::size_t bytes, unsigned stream) override {
    return pool_.allocate(bytes, streams_[stream]);
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, unsigned stream) override {
    pool_.deallocate(pointer, streams_[stream]);
  }

  Usage usage() override {
    const PoolStats stats = pool_.stats();
    return {stats.reserved_bytes, stats.peak_reserved_bytes, stats.page_moves};
  }

 private:
  Pool pool_;
  std::span<const Stream> streams_;
};

/// Reserved is the growth of the heap and of the mapped blocks. glibc keeps no peak of that sum, so
/// the peak is the most that `usage` has seen.
class MallocAllocator final : public Allocator {
 public:
  explicit MallocAllocator(const AllocatorSetup& /*setup*/) {
    malloc_trim(0);
    baseline_ = held();
  }

  void* allocate(std::size_t bytes, unsigned /*stream*/) override {
    void* pointer = std::malloc(bytes);
    if (pointer == nullptr && bytes != 0) throw std::bad_alloc();
    return pointer;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, unsigned /*stream*/) override {
    std::free(pointer);
  }

  Usage usage() override {
    const std::size_t reserved = std::max(held(), baseline_) - baseline_;
    peak_ = std::max(peak_, reserved);
    return {reserved, peak_};
  }

 private:
  static std::size_t held() noexcept {
    const struct mallinfo2 info = mallinfo2();
    return info.arena + info.hblkhd;
  }

  std::size_t baseline_ = 0;
  std::size_t peak_ = 0;
};

/// Counts and limits what a pool takes from `new`. The pool calls it under its own lock.
class CountedUpstream final : public std::pmr::memory_resource {
 public:
  explicit CountedUpstream(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] Usage usage() const noexcept { return usage_; }

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    if (bytes > limit_ - usage_.reserved) throw std::bad_alloc();
    void* pointer = std::pmr::new_delete_resource()->allocate(bytes, alignment);
    usage_.reserved += bytes;
    usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.reserved);
    return pointer;
  }

  void do_deallocate(void* pointer, std::size_t bytes, std::size_t alignment) override {
    std::pmr::new_delete_resource()->deallocate(pointer, bytes, alignment);
    usage_.reserved -= bytes;
  }

  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  std::size_t limit_;
  Usage usage_;
};

/// The synchronized pool, since every other allocator here is thread-safe too.
class PmrAllocator final : public Allocator {
 public:
  explicit PmrAllocator(const AllocatorSetup& setup)
      : upstream_(setup.limit.value_or(std::numeric_limits<std::size_t>::max())),
        pool_(&upstream_) {}

  void* allocate(std::size_t bytes, unsigned /*stream*/) override { return pool_.allocate(bytes); }

  void deallocate(void* pointer, std::size_t bytes, unsigned /*stream*/) override {
    pool_.deallocate(pointer, bytes);
  }

  Usage usage() override { return upstream_.usage(); }

 private:
  CountedUpstream upstream_;
  std::pmr::synchronized_pool_resource pool_;
};

}  // namespace

AllocatorLibrary memlane_library() {
  return {"memlane " MEMLANE_VERSION_TEXT, create_allocator<MemlaneAllocator>};
}

AllocatorLibrary malloc_library() {
  return {std::string("glibc ") + gnu_get_libc_version(), create_allocator<MallocAllocator>};
}

AllocatorLibrary pmr_library() {
#ifdef _GLIBCXX_RELEASE
  return {"libstdc++ " + std::to_string(_GLIBCXX_RELEASE), create_allocator<PmrAllocator>};
#else
  return {"libc++ " + std::to_string(_LIBCPP_VERSION), create_allocator<PmrAllocator>};
#endif
}

}  // namespace memlane::bench
