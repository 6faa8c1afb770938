#include "fake_driver/window.hpp"

#include <algorithm>
#include <cstring>

namespace memlane::testing::fake {
namespace {

std::uint8_t* host_pointer(CUdeviceptr address) { return reinterpret_cast<std::uint8_t*>(address); }

}  // namespace

Window::Window(Span span) : start_(span.address), pieces_(translate(span, nullptr)) {
  if (!pieces_.empty() && pieces_.front().storage->gpu() == nullptr) pieces_.clear();
}

template <typename Visit>
void Window::for_each_piece(CUdeviceptr address, std::size_t bytes, Visit visit) const {
  std::size_t skipped = address - start_;
  auto piece = pieces_.begin();
  for (; skipped >= piece->bytes; ++piece) skipped -= piece->bytes;
  for (std::size_t done = 0; done < bytes; ++piece, skipped = 0) {
    const std::size_t length = std::min(bytes - done, piece->bytes - skipped);
    visit(*piece->storage, piece->offset + skipped, length, done);
    done += length;
  }
}

void Window::read(CUdeviceptr address, std::uint8_t* to, std::size_t bytes) const {
  if (pieces_.empty()) return static_cast<void>(std::memcpy(to, host_pointer(address), bytes));
  for_each_piece(address, bytes, [&](Storage& storage, auto offset, auto length, auto done) {
    storage.read(offset, to + done, length);
  });
}

void Window::write(CUdeviceptr address, const std::uint8_t* from, std::size_t bytes) const {
  if (pieces_.empty()) return static_cast<void>(std::memcpy(host_pointer(address), from, bytes));
  for_each_piece(address, bytes, [&](Storage& storage, auto offset, auto length, auto done) {
    storage.write(offset, from + done, length);
  });
}

void Window::copy_from(const Window& source, CUdeviceptr to, CUdeviceptr from,
                       std::size_t bytes) const {
  if (pieces_.empty()) return source.read(from, host_pointer(to), bytes);
  if (source.pieces_.empty()) return write(to, host_pointer(from), bytes);
  static auto* const buffer = new std::array<std::uint8_t, kGranularity>;  // Under the fake's lock.
  for (std::size_t done = 0; done < bytes; done += buffer->size()) {
    const std::size_t length = std::min(buffer->size(), bytes - done);
    source.read(from + done, buffer->data(), length);
    write(to + done, buffer->data(), length);
  }
}

}  // namespace memlane::testing::fake
