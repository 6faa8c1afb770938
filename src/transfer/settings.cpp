#include "transfer/settings.hpp"

#include <bit>
#include <optional>
#include <stdexcept>
#include <string>

#include <memlane/transfer_settings.hpp>

#include "base/message.hpp"
#include "base/settings.hpp"
#include "base/sizes.hpp"
#include "base/thread_pool.hpp"

namespace memlane {
namespace detail {
namespace {

constexpr std::size_t kDefaultRingSize = 32 * kMiB;
constexpr std::size_t kSmallestRing = 64 * kKiB;
constexpr std::size_t kLargestRing = 1024 * kMiB;

constinit LazySetting<std::size_t> ring_setting;
constinit LazySetting<bool> kernels_setting;
constinit LazySetting<bool> direct_io_setting;

std::size_t checked_ring_size(const char* name, std::size_t bytes) {
  if (bytes < kSmallestRing || bytes > kLargestRing) {
    throw std::invalid_argument(std::string(name) + ": " + describe_bytes(bytes) +
                                " is not from 64 KiB to 1 GiB");
  }
  return std::bit_floor(bytes);
}

bool uses_kernels() {
  return kernels_setting.get([] { return flag_setting("MEMLANE_KERNELS").value_or(true); });
}

}  // namespace

std::size_t ring_size() {
  return ring_setting.get([] {
    constexpr const char* kName = "MEMLANE_RING_SIZE";
    return checked_ring_size(kName, bytes_setting(kName).value_or(kDefaultRingSize));
  });
}

bool uses_direct_io() {
  return direct_io_setting.get([] { return flag_setting("MEMLANE_DIRECT_IO").value_or(true); });
}

const Kernels* kernels_of(Gpu& gpu) { return uses_kernels() ? gpu.kernels() : nullptr; }

}  // namespace detail

void set_transfer_settings(const TransferSettings& settings) {
  if (settings.threads &&
      (*settings.threads == 0 || *settings.threads > detail::kMostCopyThreads)) {
    throw std::invalid_argument(
        "set_transfer_settings: threads: " + std::to_string(*settings.threads) +
        " is not from 1 to " + std::to_string(detail::kMostCopyThreads));
  }
  std::optional<std::size_t> ring = settings.ring_bytes;
  if (ring) ring = detail::checked_ring_size("set_transfer_settings: ring_bytes", *ring);
  detail::set_copy_threads(settings.threads);
  detail::ring_setting.set(ring);
  detail::kernels_setting.set(settings.kernels);
}

TransferSettings transfer_settings() {
  return {detail::copy_threads(), detail::ring_size(), detail::uses_kernels()};
}

}  // namespace memlane
