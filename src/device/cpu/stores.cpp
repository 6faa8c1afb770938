#include "device/cpu/stores.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace memlane::detail {
int g_variant = 1;  // TUNE
namespace {

constexpr std::size_t kLine = 64;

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

std::size_t bytes_before_line(const std::byte* to, std::size_t bytes) noexcept {
  return std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(to)) % kLine);
}

// Each streams whole lines to an aligned destination.

void stream_sse2(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  for (std::size_t at = 0; at != bytes; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
}

[[gnu::target("avx2")]] void stream_avx2(std::byte* to, const std::byte* from,
                                         std::size_t bytes) noexcept {
  for (std::size_t at = 0; at != bytes; at += sizeof(__m256i)) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at)));
  }
}

[[gnu::target("avx512f")]] void stream_avx512(std::byte* to, const std::byte* from,
                                              std::size_t bytes) noexcept {
  for (std::size_t at = 0; at != bytes; at += sizeof(__m512i)) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + at), _mm512_loadu_si512(from + at));
  }
}

template <std::size_t Pages, bool Prefetch, bool Stream = true>
[[gnu::target("avx2")]] void stream_pages(std::byte* to, const std::byte* from,
                                          std::size_t bytes) noexcept {
  constexpr std::size_t kPage = 4096;
  for (; bytes >= Pages * kPage;
       to += Pages * kPage, from += Pages * kPage, bytes -= Pages * kPage) {
    for (std::size_t line = 0; line != kPage; line += 2 * kLine) {
      for (std::size_t page = 0; page != Pages; ++page) {
        const std::size_t at = page * kPage + line;
        if (Prefetch) {
          __builtin_prefetch(from + at + Pages * kPage, 0, 2);
          __builtin_prefetch(from + at + Pages * kPage + kLine, 0, 2);
        }
        const auto* in = reinterpret_cast<const __m256i*>(from + at);
        auto* out = reinterpret_cast<__m256i*>(to + at);
        const __m256i a = _mm256_loadu_si256(in), b = _mm256_loadu_si256(in + 1),
                      c = _mm256_loadu_si256(in + 2), d = _mm256_loadu_si256(in + 3);
        if (Stream) {
          _mm256_stream_si256(out, a);
          _mm256_stream_si256(out + 1, b);
          _mm256_stream_si256(out + 2, c);
          _mm256_stream_si256(out + 3, d);
        } else {
          _mm256_store_si256(out, a);
          _mm256_store_si256(out + 1, b);
          _mm256_store_si256(out + 2, c);
          _mm256_store_si256(out + 3, d);
        }
      }
    }
  }
  stream_avx2(to, from, bytes);
}

void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  const std::size_t head = bytes_before_line(to, bytes);
  const std::size_t body = (bytes - head) / kLine * kLine;
  std::memcpy(to, from, head);
  void (*const variants[])(std::byte*, const std::byte*, std::size_t) = {
      stream_sse2,
      stream_avx2,
      stream_avx512,
      stream_pages<4, false>,
      stream_pages<4, true>,
      stream_pages<1, true>,
      stream_pages<8, false>,
      stream_pages<4, false, false>};
  variants[g_variant](to + head, from + head, body);
  std::memcpy(to + head + body, from + head + body, bytes - head - body);
  _mm_sfence();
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

void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  std::memcpy(to, from, bytes);
}

void fill_streaming(std::byte* to, const FillBlock& block, std::size_t bytes) noexcept {
  fill_cached(to, block, bytes);
}

#endif

}  // namespace

void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes, Stores stores) noexcept {
  if (stores == Stores::streaming) return copy_streaming(to, from, bytes);
  std::memcpy(to, from, bytes);
}

void fill_bytes(std::byte* to, const FillBlock& block, std::size_t bytes, Stores stores) noexcept {
  if (stores == Stores::streaming) return fill_streaming(to, block, bytes);
  fill_cached(to, block, bytes);
}

bool is_one_byte(const FillBlock& block) noexcept {
  return std::memcmp(block.data(), block.data() + 1, block.size() - 1) == 0;
}

}  // namespace memlane::detail
