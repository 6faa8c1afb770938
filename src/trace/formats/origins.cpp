#include "trace/formats/origins.hpp"

#include "trace/formats/wording.hpp"
#include "trace/limits.hpp"
#include "trace/source.hpp"

namespace memlane::trace {

void Origins::charge(std::size_t bytes) {
  bytes_ += bytes;
  if (bytes_ > kMostOriginBytes) {
    throw Flaw("the names and call stacks take more than the limit of " +
               std::to_string(kMostOriginBytes >> 20) + " MiB");
  }
}

std::uint32_t Origins::text(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const auto [entry, is_new] = texts_.try_emplace(std::string(bytes), trace_->texts.size());
  if (is_new) charge(trace_->texts.emplace_back(valid_utf8(bytes)).size());
  return entry->second;
}

std::uint32_t Origins::stack(const Stack& frames) {
  if (frames.empty()) return 0;
  const auto [entry, is_new] = stacks_.try_emplace(frames, trace_->stacks.size());
  if (is_new) charge(trace_->stacks.emplace_back(frames).size() * sizeof(Frame));
  return entry->second;
}

std::uint32_t Origins::origin(const Origin& parts) {
  if (parts == Origin{}) return 0;
  const auto [entry, is_new] = origins_.try_emplace(parts, trace_->origins.size());
  if (is_new) trace_->origins.push_back(parts);
  return entry->second;
}

}  // namespace memlane::trace
