#include "device/backend.hpp"

#include <stdexcept>

#include <memlane/error.hpp>

namespace memlane::detail {

void NativeEvent::drain() const noexcept {
  try {
    synchronize();
  } catch (...) {
    // The device has failed, so nothing more will run on it.
  }
}

std::string Backend::name() const {
  return type_ == DeviceType::cpu ? "cpu" : "cuda:" + std::to_string(index_);
}

void Backend::require_null_stream() const {
  if (owns_null_stream()) return;
  throw std::invalid_argument("the null stream is that of the current context, which is not " +
                              name() + "'s primary one; name a stream that has a handle");
}

void Backend::throw_lost(const char* operation) const {
  throw DeviceUnavailable(std::string(operation) + ": " + name() +
                          " cannot be used in a process that was forked after CUDA had started;"
                          " start the child with exec or spawn instead");
}

}  // namespace memlane::detail
