#include "fake_driver/storage.hpp"

#include <algorithm>
#include <cstring>

namespace memlane::testing::fake {
namespace {

std::uint64_t next_id() {
  static std::uint64_t last = 0;
  return ++last;
}

bool all_are(const std::uint8_t* data, std::uint8_t value, std::size_t bytes) {
  return data[0] == value && std::memcmp(data, data + 1, bytes - 1) == 0;
}

}  // namespace

Storage::Storage(Origin origin, Gpu& gpu, std::size_t bytes, bool is_charged)
    : id_(next_id()), origin_(origin), size_(bytes), charge_(is_charged ? bytes : 0), gpu_(&gpu) {
  require(charge_ <= gpu.capacity - std::min(gpu.capacity, gpu.used), CUDA_ERROR_OUT_OF_MEMORY);
  gpu.used += charge_;
}

Storage::Storage(Origin origin, std::uint8_t* host, std::size_t bytes)
    : id_(next_id()), origin_(origin), size_(bytes), host_(host) {}

Storage::~Storage() {
  if (gpu_ != nullptr) gpu_->used -= charge_;
}

std::uint8_t* Storage::Stretch::expand() {
  if (bytes.empty()) bytes.assign(kStretchBytes, value);
  return bytes.data();
}

template <typename Visit>
void Storage::for_each_stretch(std::size_t offset, std::size_t bytes, Visit visit) {
  stretches_.resize((size_ + kStretchBytes - 1) / kStretchBytes);
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t start = (offset + done) % kStretchBytes;
    const std::size_t length = std::min(bytes - done, kStretchBytes - start);
    visit(stretches_[(offset + done) / kStretchBytes], start, length, done);
    done += length;
  }
}

void Storage::fill(std::size_t offset, std::uint8_t value, std::size_t bytes) {
  if (host_ != nullptr) return static_cast<void>(std::memset(host_ + offset, value, bytes));
  for_each_stretch(offset, bytes, [&](Stretch& stretch, auto start, auto length, auto /*done*/) {
    if (length == kStretchBytes) {
      stretch = Stretch{{}, value};
    } else {
      std::memset(stretch.expand() + start, value, length);
    }
  });
}

void Storage::write(std::size_t offset, const std::uint8_t* from, std::size_t bytes) {
  if (host_ != nullptr) return static_cast<void>(std::memcpy(host_ + offset, from, bytes));
  for_each_stretch(offset, bytes, [&](Stretch& stretch, auto start, auto length, auto done) {
    if (length == kStretchBytes && all_are(from + done, from[done], length)) {
      stretch = Stretch{{}, from[done]};
    } else {
      std::memcpy(stretch.expand() + start, from + done, length);
    }
  });
}

void Storage::read(std::size_t offset, std::uint8_t* to, std::size_t bytes) {
  if (host_ != nullptr) return static_cast<void>(std::memcpy(to, host_ + offset, bytes));
  for_each_stretch(offset, bytes, [&](const Stretch& stretch, auto start, auto length, auto done) {
    if (stretch.bytes.empty()) {
      std::memset(to + done, stretch.value, length);
    } else {
      std::memcpy(to + done, stretch.bytes.data() + start, length);
    }
  });
}

bool Storage::holds(std::size_t offset, std::uint8_t value, std::size_t bytes) {
  if (host_ != nullptr) return all_are(host_ + offset, value, bytes);
  bool same = true;
  for_each_stretch(offset, bytes, [&](const Stretch& stretch, auto start, auto length, auto) {
    same = same && (stretch.bytes.empty() ? stretch.value == value
                                          : all_are(stretch.bytes.data() + start, value, length));
  });
  return same;
}

}  // namespace memlane::testing::fake
