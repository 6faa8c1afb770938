#include "device/cpu/stores.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace memlane::detail {
namespace {

void fill_cached(std::byte* to, const FillBlock& block, std::size_t bytes) noexcept {
  if (is_one_byte(block)) {
    std::memset(to, static_cast<int>(block[0]), bytes);
    return;
  }
  const FillBlock value = block;  // A copy cannot alias `to`, so it stays in a register.
  for (; bytes >= value.size(); to += value.size(), bytes -= value.size()) {
    std::memcpy(to, value.data(), value.size());
  }
  std::memcpy(to, value.data(), bytes);
}

#if defined(__x86_64__)

constexpr std::size_t kLine = 64;
constexpr std::size_t kPage = 4096;
/// The processor prefetches within a page only, so working on several at once keeps more loads in
/// flight. From memory that is not in the cache, that is a fifth faster than `memcpy`.
constexpr std::size_t kPagesAtOnce = 4;
constexpr std::size_t kBlock = kPagesAtOnce * kPage;
constexpr std::size_t kWriteAhead = 4 * kLine;
// Below these, `memcpy` wins: it needs no fence, and no block to get going.
constexpr std::size_t kSmallestStreamed = 1024;
constexpr std::size_t kSmallestInterleaved = 2 * kBlock;

std::size_t bytes_before_line(const std::byte* to, std::size_t bytes) noexcept {
  return std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(to)) % kLine);
}

// Each copies one line to an aligned destination.

struct Sse2 {
  template <Stores How>
  static void copy_line(std::byte* to, const std::byte* from) noexcept {
    for (std::size_t at = 0; at != kLine; at += sizeof(__m128i)) {
      const __m128i value = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at));
      auto* target = reinterpret_cast<__m128i*>(to + at);
      How == Stores::streaming ? _mm_stream_si128(target, value) : _mm_store_si128(target, value);
    }
  }
};

struct Avx2 {
  template <Stores How>
  [[gnu::target("avx2")]] static void copy_line(std::byte* to, const std::byte* from) noexcept {
    for (std::size_t at = 0; at != kLine; at += sizeof(__m256i)) {
      const __m256i value = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
      auto* target = reinterpret_cast<__m256i*>(to + at);
      How == Stores::streaming ? _mm256_stream_si256(target, value)
                               : _mm256_store_si256(target, value);
    }
  }
};

template <typename Vectors, Stores How>
void copy_lines(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  for (; bytes >= kBlock; to += kBlock, from += kBlock, bytes -= kBlock) {
    const bool has_next = bytes >= 2 * kBlock;
    for (std::size_t pair = 0; pair != kPage; pair += 2 * kLine) {
      for (std::size_t start = pair; start < kBlock; start += kPage) {
        for (std::size_t at = start; at != start + 2 * kLine; at += kLine) {
          if (has_next) __builtin_prefetch(from + kBlock + at, 0, 2);
          if (How == Stores::cached && pair + kWriteAhead < kPage) {
            __builtin_prefetch(to + at + kWriteAhead, 1);
          }
          Vectors::template copy_line<How>(to + at, from + at);
        }
      }
    }
  }
  for (std::size_t at = 0; at != bytes; at += kLine) {
    Vectors::template copy_line<How>(to + at, from + at);
  }
}

/// Processors with AVX2 that lack the prefetch for writing ignore it. AVX-512 is no faster.
template <Stores How>
[[gnu::target("avx2,prfchw"), gnu::flatten]] void copy_lines_avx2(std::byte* to,
                                                                  const std::byte* from,
                                                                  std::size_t bytes) noexcept {
  copy_lines<Avx2, How>(to, from, bytes);
}

template <Stores How>
void copy_with(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  if (bytes < (How == Stores::streaming ? kSmallestStreamed : kSmallestInterleaved)) {
    std::memcpy(to, from, bytes);
    return;
  }
  const std::size_t head = bytes_before_line(to, bytes);
  const std::size_t body = (bytes - head) / kLine * kLine;
  std::memcpy(to, from, head);
  if (__builtin_cpu_supports("avx2")) {
    copy_lines_avx2<How>(to + head, from + head, body);
  } else {
    copy_lines<Sse2, How>(to + head, from + head, body);
  }
  std::memcpy(to + head + body, from + head + body, bytes - head - body);
  if (How == Stores::streaming) _mm_sfence();
}

/// Processors that lack the instruction ignore it.
[[gnu::target("cldemote")]] void demote(std::byte* begin, std::size_t bytes) noexcept {
  for (std::size_t at = 0; at < bytes; at += kLine) _cldemote(begin + at);
}

bool has_demotion() noexcept {
  constexpr unsigned kExtendedFeatures = 7;
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(kExtendedFeatures, 0, &a, &b, &c, &d) != 0 && (c & bit_CLDEMOTE) != 0;
}

void fill_streaming(std::byte* to, const FillBlock& block, std::size_t bytes) noexcept {
  const std::size_t head = bytes_before_line(to, bytes);
  const std::size_t body = (bytes - head) / kLine * kLine;
  fill_cached(to, block, head);
  FillBlock turned;
  std::rotate_copy(block.begin(), block.begin() + head % block.size(), block.end(), turned.begin());
  const __m128i value = _mm_loadu_si128(reinterpret_cast<const __m128i*>(turned.data()));
  for (std::size_t at = head; at != head + body; at += sizeof(value)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), value);
  }
  fill_cached(to + head + body, turned, bytes - head - body);
  _mm_sfence();
}

#else

template <Stores How>
void copy_with(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  std::memcpy(to, from, bytes);
}

void fill_streaming(std::byte* to, const FillBlock& block, std::size_t bytes) noexcept {
  fill_cached(to, block, bytes);
}

void demote(std::byte* /*begin*/, std::size_t /*bytes*/) noexcept {}
bool has_demotion() noexcept { return false; }

#endif

/// In a virtual machine, asking takes microseconds.
const bool kHasDemotion = has_demotion();

void copy_demoted(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  constexpr std::size_t kDemotedAtOnce = std::size_t{64} * 1024;  // Well within a core's cache.
  for (std::size_t at = 0; at < bytes; at += kDemotedAtOnce) {
    const std::size_t part = std::min(kDemotedAtOnce, bytes - at);
    copy_with<Stores::cached>(to + at, from + at, part);
    demote(to + at, part);
  }
}

}  // namespace

void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes, Stores stores) noexcept {
  if (stores == Stores::streaming) return copy_with<Stores::streaming>(to, from, bytes);
  if (stores == Stores::demoted) return copy_demoted(to, from, bytes);
  copy_with<Stores::cached>(to, from, bytes);
}

bool can_demote() noexcept { return kHasDemotion; }

void fill_bytes(std::byte* to, const FillBlock& block, std::size_t bytes, Stores stores) noexcept {
  if (stores == Stores::streaming) return fill_streaming(to, block, bytes);
  fill_cached(to, block, bytes);
}

bool is_one_byte(const FillBlock& block) noexcept {
  return std::memcmp(block.data(), block.data() + 1, block.size() - 1) == 0;
}

}  // namespace memlane::detail
