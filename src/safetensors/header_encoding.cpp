#include <cstring>
#include <stdexcept>

#include "base/message.hpp"
#include "safetensors/dtypes.hpp"
#include "safetensors/header.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

/// Puts a comma before all but the first item of an object or array.
std::string& next_item(std::string& json) {
  return json.back() == '{' || json.back() == '[' ? json : json += ',';
}

}  // namespace

std::string encode_header(std::span<const TensorInfo> tensors, const Metadata& metadata) {
  std::string bytes = std::string(kLengthBytes, '\0') + '{';
  if (!metadata.empty()) {
    bytes += to_json(kMetadataKey) + ":{";
    for (const auto& [key, value] : metadata)
      next_item(bytes) += to_json(key) + ':' + to_json(value);
    bytes += '}';
  }
  std::uint64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    next_item(bytes) += to_json(tensor.name) + R"(:{"dtype":")" + tensor.dtype + R"(","shape":[)";
    for (const std::size_t extent : tensor.shape) next_item(bytes) += std::to_string(extent);
    bytes += R"(],"data_offsets":[)" + std::to_string(offset) + ',';
    offset += tensor.size_bytes;
    bytes += std::to_string(offset) + "]}";
  }
  bytes += '}';
  // Readers that map the file want the widest elements aligned.
  bytes.append(-bytes.size() % alignof(std::uint64_t), ' ');

  const std::uint64_t length = bytes.size() - kLengthBytes;
  if (length > kMostJsonBytes) {
    throw std::invalid_argument("the header would take " + detail::count_bytes(length) +
                                ", and the most is " + std::to_string(kMostJsonBytes));
  }
  std::memcpy(bytes.data(), &length, kLengthBytes);
  return bytes;
}

}  // namespace memlane::safetensors
