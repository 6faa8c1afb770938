#include <memlane/error.hpp>

namespace memlane {

OutOfMemory::OutOfMemory(const std::string& message) : OutOfMemory(message, {}) {}

OutOfMemory::OutOfMemory(const std::string& message, const Figures& figures)
    : message_(message),  // NOLINT(bugprone-throw-keyword-missing): it only holds the text
      figures_(figures) {}

const char* OutOfMemory::what() const noexcept { return message_.what(); }

}  // namespace memlane
