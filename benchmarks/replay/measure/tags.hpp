// Where a block's tags lie, and the work that writes and checks them. Also compiled by nvcc.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define MEMLANE_BENCH_ANYWHERE __host__ __device__
#else
#define MEMLANE_BENCH_ANYWHERE
#endif

namespace memlane::bench {

/// A tag goes in a block's first word, in its last, and at every multiple of `stride` between. The
/// multiples are of the address, not of the offset, so two blocks that share a page, at one address
/// or at two, tag the same bytes of it.
struct TaggedBlock {
  static constexpr std::size_t kWord = sizeof(std::uint64_t);

  unsigned char* data;  ///< Aligned to a word.
  std::size_t bytes;    ///< Not zero.
  std::size_t stride;   ///< A power of two, and a word or more.
  std::uint64_t tag;

  [[nodiscard]] MEMLANE_BENCH_ANYWHERE std::size_t places() const {
    return 2 + (lead() + bytes - 1) / stride;
  }

  [[nodiscard]] MEMLANE_BENCH_ANYWHERE std::size_t offset(std::size_t place) const {
    if (place == 0) return 0;
    return place == 1 ? (bytes - 1) / kWord * kWord : (place - 1) * stride - lead();
  }

  MEMLANE_BENCH_ANYWHERE void write(std::size_t at) const {
    if (bytes - at >= kWord) {
      *reinterpret_cast<std::uint64_t*>(data + at) = tag;
      return;
    }
    for (std::size_t byte = 0; at + byte < bytes; ++byte) data[at + byte] = byte_of_tag(byte);
  }

  [[nodiscard]] MEMLANE_BENCH_ANYWHERE bool is_intact(std::size_t at) const {
    if (bytes - at >= kWord) return *reinterpret_cast<const std::uint64_t*>(data + at) == tag;
    for (std::size_t byte = 0; at + byte < bytes; ++byte) {
      if (data[at + byte] != byte_of_tag(byte)) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] MEMLANE_BENCH_ANYWHERE std::size_t lead() const {
    return reinterpret_cast<std::uintptr_t>(data) & (stride - 1);
  }
  [[nodiscard]] MEMLANE_BENCH_ANYWHERE unsigned char byte_of_tag(std::size_t byte) const {
    return static_cast<unsigned char>(tag >> (8 * byte));
  }
};

struct BadTags {
  unsigned long long count;  // NOLINT(google-runtime-int): the type that CUDA's atomics take.
  std::size_t first_step;
  std::size_t first_offset;
};

/// Queues work on the streams that it was made with, and never waits for them.
class Tagger {
 public:
  virtual ~Tagger() = default;

  [[nodiscard]] virtual std::size_t stride() const = 0;
  virtual void write(const TaggedBlock& block, unsigned stream) = 0;
  /// `step` is what `bad_tags` will name.
  virtual void check(const TaggedBlock& block, std::size_t step, unsigned stream) = 0;
  virtual void delay(unsigned microseconds, unsigned stream) = 0;
  /// Call it once the streams are idle.
  virtual BadTags bad_tags() = 0;
};

}  // namespace memlane::bench

/// The entry to the GPU's module. The caller owns the result.
extern "C" [[gnu::visibility("default")]] memlane::bench::Tagger* memlane_replay_tagger(
    int device, void* const* streams, std::size_t count);
