// How a function of the fake is offered, and what happens around each call of it.
#pragma once

#include <cudaTypedefs.h>

#include <type_traits>

#include "fake_driver/core.hpp"
#include "kit/faults.hpp"

namespace memlane::testing::fake {

struct Function {
  std::string_view name;
  int version;
  void* address;
};
using Functions = std::vector<Function>;

Functions device_functions();
Functions stream_functions();
Functions graph_functions();
Functions chunk_functions();
Functions page_functions();
Functions pointer_functions();
Functions work_functions();
Functions kernel_functions();

/// Takes the lock, counts the call and runs `body`, unless the call has to fail first. `name` is a
/// literal, and the thread is `Spared`.
CUresult serve(std::string_view name, const std::function<CUresult()>& body);

/// Wraps a body, which returns nothing or a `CUresult`, as a driver function of type `Signature`.
template <typename Signature, auto Body>
struct Entry;

template <auto Body, typename... Arguments>
struct Entry<CUresult (*)(Arguments...), Body> {
  static inline std::string_view name;

  static CUresult call(Arguments... arguments) {
    const Spared spared;
    return serve(name, [&] {
      if constexpr (std::is_void_v<decltype(Body(arguments...))>) {
        Body(arguments...);
        return CUDA_SUCCESS;
      } else {
        return Body(arguments...);
      }
    });
  }

  static Function offer(std::string_view function, int version) {
    name = function;
    return {function, version, reinterpret_cast<void*>(&call)};
  }
};

#define MEMLANE_OFFER(name, version, body) \
  Entry<PFN_##name##_v##version, body>::offer(#name, version)

}  // namespace memlane::testing::fake
