// Reads Python arguments, with errors that name them.
#pragma once

#include <nanobind/stl/string.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include <memlane/stream.hpp>

#include "interpreter.hpp"

namespace memlane::python {

using namespace nb::literals;

/// Raises `type` with that message.
[[noreturn]] void fail(PyObject* type, const std::string& message);
/// Raises "`what` must be `expected`, not ...", a TypeError.
[[noreturn]] void fail_type(const char* what, const char* expected, nb::handle given);

/// Any object with `__index__`. A negative one is a ValueError.
[[nodiscard]] std::size_t to_size(nb::handle value, const char* what);
[[nodiscard]] std::optional<std::size_t> to_optional_size(nb::handle value, const char* what);
[[nodiscard]] std::optional<bool> to_optional_bool(nb::handle value, const char* what);
[[nodiscard]] std::pair<int, int> to_pair(nb::handle value, const char* what);
[[nodiscard]] std::string to_text(nb::handle value, const char* what);
[[nodiscard]] void* to_address(nb::handle value, const char* what);
[[nodiscard]] std::filesystem::path to_path(nb::handle file);

/// A `Device` or its name; None is `Device::best()`.
[[nodiscard]] Device to_device(nb::handle value);

/// A `Stream`, or an object with `__cuda_stream__`; None names no stream. CUDA's default streams
/// have the same handle on every GPU, and are taken to be those of `nearby`.
[[nodiscard]] Stream to_stream(nb::handle value, const Device& nearby);

[[nodiscard]] nb::object int_or_none(std::optional<std::size_t> value);

[[nodiscard]] inline std::uintptr_t address_of(const void* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

}  // namespace memlane::python
