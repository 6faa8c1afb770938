#include "pool/debug/poisoner.hpp"

#include <cstring>

#include "device/cpu/shadow.hpp"

namespace memlane::detail {
namespace {

/// Reading all that a program frees would slow it a hundredfold.
constexpr std::size_t kReadAtEachEnd = std::size_t{1} << 20;

void paint_on_host(Span span, Paint paint) noexcept {
  allow_access(span.address, span.bytes);
  std::memset(reinterpret_cast<void*>(span.address), static_cast<int>(paint), span.bytes);
}

}  // namespace

Poisoner::Poisoner(Backend& backend, MemoryKind kind)
    : backend_(backend),
      gpu_(kind == MemoryKind::device || kind == MemoryKind::managed ? Gpu::of(backend) : nullptr),
      is_managed_(kind == MemoryKind::managed) {
  if (gpu_ == nullptr) return;
  done_ = backend.create_event();
  stream_ = backend.create_stream();
}

Poisoner::~Poisoner() {
  if (stream_ != nullptr) backend_.destroy_stream(stream_);
}

void Poisoner::paint(Span span, Paint paint) {
  if (span.bytes == 0) return;
  if (gpu_ == nullptr) return paint_on_host(span, paint);
  gpu_->fill(reinterpret_cast<void*>(span.address), static_cast<std::byte>(paint), span.bytes,
             stream_);
}

// Waiting for the stream itself would also destroy the user's finished host functions.
void Poisoner::finish() {
  if (gpu_ == nullptr) return;
  done_->record(stream_);
  done_->synchronize();
}

bool Poisoner::paint_after(NativeStream stream, Span span, Paint paint) const noexcept try {
  if (span.bytes == 0) return true;
  if (gpu_ != nullptr) {
    const auto fill = [&] {
      gpu_->fill(reinterpret_cast<void*>(span.address), static_cast<std::byte>(paint), span.bytes,
                 stream);
    };
    // If the work fell into another stream's capture after all, each launch would paint.
    return is_default_handle(stream) && backend_.between_captures(stream, fill);
  }
  if (backend_.known_idle(stream)) {
    paint_on_host(span, paint);
  } else if (backend_.type() == DeviceType::cpu) {
    backend_.enqueue(stream, [span, paint] { paint_on_host(span, paint); });
  } else {
    return false;
  }
  return true;
} catch (...) {
  return false;
}

const std::byte* Poisoner::read(Span span) {
  const auto* bytes = reinterpret_cast<const std::byte*>(span.address);
  if (gpu_ == nullptr) {
    allow_access(span.address, span.bytes);
    return bytes;
  }
  if (copy_.size() < span.bytes) copy_.resize(span.bytes);
  gpu_->copy({copy_.data()}, {bytes, is_managed_ ? nullptr : gpu_}, span.bytes, stream_);
  finish();
  return copy_.data();
}

std::optional<Span> Poisoner::find_damage(Span span, Paint paint) {
  if (span.bytes == 0) return std::nullopt;
  if (gpu_ != nullptr && span.bytes > 2 * kReadAtEachEnd) {
    const auto front = find_damage({span.address, kReadAtEachEnd}, paint);
    const auto back =
        find_damage({span.address + span.bytes - kReadAtEachEnd, kReadAtEachEnd}, paint);
    if (!front || !back) return front ? front : back;
    return Span{front->address, back->address + back->bytes - front->address};
  }
  const std::byte* bytes = read(span);
  const auto expected = static_cast<std::byte>(paint);
  if (bytes[0] == expected && std::memcmp(bytes, bytes + 1, span.bytes - 1) == 0) {
    return std::nullopt;
  }
  std::size_t first = 0;
  std::size_t end = span.bytes;
  while (first != end && bytes[first] == expected) ++first;
  while (end != first && bytes[end - 1] == expected) --end;
  return Span{span.address + first, end - first};
}

}  // namespace memlane::detail
