// Stores each of a trace's texts, stacks and origins once.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "trace/model.hpp"

namespace memlane::trace {

/// Each call gives an index into the trace, and throws `Flaw` beyond `kMostOriginBytes`.
class Origins {
 public:
  explicit Origins(Trace& trace) : trace_(&trace) {}

  std::uint32_t text(std::string_view bytes);
  std::uint32_t stack(const Stack& frames);
  std::uint32_t origin(const Origin& parts);

 private:
  void charge(std::size_t bytes);

  Trace* trace_;
  std::unordered_map<std::string, std::uint32_t> texts_;
  std::map<Stack, std::uint32_t> stacks_;
  std::map<Origin, std::uint32_t> origins_;
  std::size_t bytes_ = 0;
};

}  // namespace memlane::trace
