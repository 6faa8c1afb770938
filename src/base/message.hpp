// The wording of errors, and where they go when they cannot be thrown.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace memlane::detail {

/// "1 byte" or "2048 bytes".
[[nodiscard]] std::string count_bytes(std::size_t bytes);

/// "512 bytes", or "3.00 MiB".
[[nodiscard]] std::string round_bytes(std::size_t bytes);

/// "512 bytes", or "3145728 bytes (3.00 MiB)".
[[nodiscard]] std::string describe_bytes(std::size_t bytes);

[[nodiscard]] std::string describe_pointer(const void* pointer);

/// Someone else's text, with control characters escaped.
[[nodiscard]] std::string escape(std::string_view text);
/// The same, in single quotes.
[[nodiscard]] std::string quote(std::string_view text);

/// Throws the exception being handled again, as the same type, with `context` before its message.
/// Types that the library does not throw pass unchanged.
[[noreturn]] void rethrow_within(const std::string& context);

/// Prints the exception being handled on standard error. For destructors and stream workers.
void report_current_exception(const char* where) noexcept;

}  // namespace memlane::detail
