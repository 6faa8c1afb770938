// The buffer that grows and shrinks in place.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include <memlane/device_memory.hpp>
#include <memlane/export.hpp>

namespace memlane {

struct GrowableOptions {
  std::string name = {};
  /// The most that it can grow to, for which it reserves addresses. By default the device's size,
  /// or less if the process is short of addresses.
  std::optional<std::size_t> max_bytes = std::nullopt;
  /// A stream of the device; by default the default stream.
  Stream stream = {};
  /// A pool of the device's ordinary memory; by default the device's own.
  std::optional<Pool> pool = std::nullopt;
};

/// Uninitialized bytes whose address and contents stay when their number changes. Copies and fills
/// go through its views. It is move-only, and is freed in the order of its stream once its views
/// are gone too. One that was moved from has no bytes, and cannot grow.
class MEMLANE_API GrowableMemory {
 public:
  /// Throws `OutOfMemory`, also if there are no addresses for `max_bytes`, or
  /// `std::invalid_argument` for a pool whose memory has no pages.
  GrowableMemory(std::size_t bytes, const Device& device, GrowableOptions options = {});
  template <detail::Name Text>
  GrowableMemory(std::size_t bytes, const Device& device, const Text& name)
      : GrowableMemory(bytes, device, GrowableOptions{.name = detail::named(name).name}) {}

  GrowableMemory(GrowableMemory&& other) noexcept;
  GrowableMemory& operator=(GrowableMemory&& other) noexcept;
  GrowableMemory(const GrowableMemory&) = delete;
  GrowableMemory& operator=(const GrowableMemory&) = delete;
  ~GrowableMemory();

  /// Maps or returns pages. Every stream may use new bytes at once, unless the buffer had them
  /// before and kept their page. Before it returns pages it waits for the work on the buffer; those
  /// under a view or a graph stay until a later `resize`.
  /// Throws `std::out_of_range` past `max_bytes`, or `OutOfMemory`, and then nothing has changed.
  void resize(std::size_t bytes);

  /// A part of the present bytes, which stays valid whatever becomes of the buffer.
  [[nodiscard]] MemoryView view(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] MemoryView view() const { return view(0, size_bytes()); }

  template <typename T = void>
  [[nodiscard]] T* data() const noexcept {
    return whole_.data<T>();
  }
  [[nodiscard]] std::size_t size_bytes() const noexcept;
  [[nodiscard]] std::size_t max_bytes() const noexcept { return whole_.size_bytes(); }
  [[nodiscard]] Device device() const noexcept { return whole_.device(); }
  [[nodiscard]] std::string name() const { return whole_.name(); }
  [[nodiscard]] Stream stream() const { return whole_.stream(); }

 private:
  struct MEMLANE_HIDDEN State;

  MemoryView whole_;  // All its addresses.
  std::shared_ptr<State> state_;
};

}  // namespace memlane
