#include "crc32.hpp"

#include <dlfcn.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace memlane::python {
namespace {

struct Zlib {
  using Crc = unsigned long;  // NOLINT(google-runtime-int): zlib's own type.
  using Sum = Crc(Crc start, const void* bytes, std::size_t size);
  using Combine = Crc(Crc first, Crc second, std::int64_t second_size);

  template <typename Function>
  [[nodiscard]] Function* find(const char* name) const noexcept {
    return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }

  void* library = dlopen("libz.so.1", RTLD_NOW);
  Sum* sum = find<Sum>("crc32_z");
  Combine* combine = find<Combine>("crc32_combine64");
};

const Zlib& zlib() noexcept {
  static const Zlib loaded;
  return loaded;
}

#if defined(__x86_64__)

constexpr std::size_t kLanes = 4;
constexpr std::size_t kFoldedBytes = kLanes * sizeof(__m128i);

/// x to the `power`, modulo the CRC's polynomial, with its bits in the order of the message's.
constexpr std::int64_t power_of_x(std::size_t power) noexcept {
  constexpr std::uint32_t kPolynomial = 0xEDB88320;
  std::uint32_t value = 0x80000000;
  for (; power != 0; --power) value = value >> 1 ^ (value % 2 != 0 ? kPolynomial : 0);
  return std::int64_t{value} << 1;
}

/// zlib alone takes longer than writing the file does. This folds the bytes, a multiple of
/// `kFoldedBytes`, into that many with the same remainder, and leaves only those to it.
[[gnu::target("pclmul")]] Zlib::Crc sum_by_folding(std::span<const std::byte> bytes) noexcept {
  constexpr std::int64_t kForFirstHalf = power_of_x(8 * kFoldedBytes + 32);
  constexpr std::int64_t kForSecondHalf = power_of_x(8 * kFoldedBytes - 32);
  const __m128i factors = _mm_set_epi64x(kForSecondHalf, kForFirstHalf);
  const auto* words = reinterpret_cast<const __m128i*>(bytes.data());
  __m128i lanes[kLanes];  // NOLINT(modernize-avoid-c-arrays): std::array drops its attributes.
  for (__m128i& lane : lanes) lane = _mm_loadu_si128(words++);
  lanes[0] ^=
      _mm_cvtsi32_si128(-1);  // The CRC's first value, which zlib is then told to leave out.
  for (std::size_t done = kFoldedBytes; done != bytes.size(); done += kFoldedBytes) {
    for (__m128i& lane : lanes) {
      lane = _mm_clmulepi64_si128(lane, factors, 0x00) ^ _mm_clmulepi64_si128(lane, factors, 0x11) ^
             _mm_loadu_si128(words++);
    }
  }
  return zlib().sum(UINT32_MAX, lanes, kFoldedBytes);
}

#endif

}  // namespace

bool has_crc32() noexcept { return zlib().sum != nullptr && zlib().combine != nullptr; }

std::uint32_t crc32_of_part(std::span<const std::byte> bytes, std::size_t following) noexcept {
  Zlib::Crc crc = 0;
#if defined(__x86_64__)
  const std::size_t folded = bytes.size() / kFoldedBytes * kFoldedBytes;
  if (folded != 0 && __builtin_cpu_supports("pclmul")) {
    crc = sum_by_folding(bytes.first(folded));
    bytes = bytes.subspan(folded);
  }
#endif
  if (!bytes.empty()) crc = zlib().sum(crc, bytes.data(), bytes.size());
  return static_cast<std::uint32_t>(zlib().combine(crc, 0, static_cast<std::int64_t>(following)));
}

}  // namespace memlane::python
