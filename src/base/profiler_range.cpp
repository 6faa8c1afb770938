#include "base/profiler_range.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>

namespace memlane::detail {
namespace {

/// Null unless a profiler has put itself into the process.
nvtxDomainHandle_t profiler_domain() noexcept {
  static auto* const domain = nvtxDomainCreateA("memlane");
  return domain;
}

}  // namespace

ProfilerRange::ProfilerRange(const char* name, std::size_t bytes) noexcept {
  if (profiler_domain() == nullptr) return;
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = sizeof(attributes);
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  attributes.payload.ullValue = bytes;
  nvtxDomainRangePushEx(profiler_domain(), &attributes);
}

ProfilerRange::~ProfilerRange() {
  if (profiler_domain() != nullptr) nvtxDomainRangePop(profiler_domain());
}

}  // namespace memlane::detail

#else

namespace memlane::detail {

ProfilerRange::ProfilerRange(const char* /*name*/, std::size_t /*bytes*/) noexcept {}
ProfilerRange::~ProfilerRange() = default;

}  // namespace memlane::detail

#endif
