// The handlers of the calls that make, join and end contexts.
#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "shim/calls.hpp"

namespace memlane::detail::shim {

/// `call` writes the new handle to `context`.
CUresult create_context_on(CUdevice device, Word context, const std::function<CUresult()>& call);
/// The device is the argument of that number.
template <std::size_t Position>
CUresult create_context(Untyped real, Word context, Word b, Word c, Word d, Word e, Word f) {
  const std::array words{context, b, c, d, e, f};
  return create_context_on(static_cast<CUdevice>(std::get<Position>(words)), context,
                           [&] { return real(context, b, c, d, e, f); });
}
CUresult create_green_context(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f);
CUresult destroy_context(Real<CUcontext> real, CUcontext handle);
CUresult detach_context(Real<CUcontext> real, CUcontext handle);
CUresult retain_primary(Real<CUcontext*, CUdevice> real, CUcontext* handle, CUdevice device);
CUresult release_primary(Real<CUdevice> real, CUdevice device);
CUresult reset_primary(Real<CUdevice> real, CUdevice device);
CUresult enable_peer_access(Real<CUcontext, unsigned> real, CUcontext peer, unsigned flags);

}  // namespace memlane::detail::shim
