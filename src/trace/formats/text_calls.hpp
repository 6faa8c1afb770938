// The allocations and frees of a text file, checked against each other.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trace/formats/pool_builder.hpp"

namespace memlane::trace {

/// Calls throw `Flaw`, and `finish` throws `BadTrace` for what only the whole file shows.
class TextCalls {
 public:
  explicit TextCalls(Trace& trace) : trace_(&trace) {}

  void allocate(std::uint64_t key, std::uint64_t bytes, const Call& call);
  /// An unknown block was live before the file starts.
  void free(std::uint64_t key, std::optional<std::uint64_t> bytes, const Call& call);
  void fail(std::uint64_t bytes, const Call& call) { builder_.fail({.bytes = bytes}, call); }

  /// Adds the pool to the trace.
  void finish() &&;

 private:
  [[nodiscard]] std::string name(std::uint64_t key) const;
  [[noreturn]] void reject(std::uint32_t line, const std::string& cause) const;
  void check_inherited(const PoolTrace& pool) const;
  void check_serial_ids(const PoolTrace& pool) const;

  Trace* trace_;
  PoolBuilder builder_;
  std::uint32_t sizeless_line_ = 0;  ///< The first free of an unknown block that gives no size.
};

}  // namespace memlane::trace
