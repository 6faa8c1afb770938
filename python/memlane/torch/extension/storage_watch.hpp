// Follows a storage without keeping it alive.
#pragma once

#include <c10/core/Storage.h>
#include <c10/core/impl/COWDeleter.h>

#include <memlane/detail/buffer_watch.hpp>

namespace memlane::torch_plugin {

/// No smaller storage has a page to itself. Such a one never moves, and so is not followed.
inline constexpr std::size_t kSmallestStreamed = std::size_t{1} << 20;

/// A strong reference could need the GIL. The storage's fields outlive it for a weak one.
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

inline c10::DataPtr& data_of(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks();
}

inline bool is_copy_on_write(const c10::DataPtr& data) {
  return data.get_deleter() == &c10::impl::cow::cow_deleter;
}

inline WeakStorage weaken(c10::StorageImpl& storage) {
  auto lent = c10::intrusive_ptr<c10::StorageImpl>::reclaim(&storage);
  WeakStorage weak(lent);
  static_cast<void>(lent.release());
  return weak;
}

class StorageWatch final : public detail::BufferWatch {
 public:
  explicit StorageWatch(c10::StorageImpl& storage)
      : storage_(weaken(storage)), address_(data_of(storage).get()) {}

  [[nodiscard]] bool is_gone() const noexcept override {
    return storage_.expired() || data_of(*storage_._unsafe_get_target()).get() != address_;
  }

 private:
  WeakStorage storage_;
  const void* address_;
};

}  // namespace memlane::torch_plugin
