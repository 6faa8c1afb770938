#include <memlane/error.hpp>

namespace memlane {

OutOfMemory::OutOfMemory(const std::string& message) : message_(message) {}

OutOfMemory::OutOfMemory(const std::string& message, const Figures& figures)
    : message_(message), figures_(figures) {}

const char* OutOfMemory::what() const noexcept { return message_.what(); }

}  // namespace memlane
