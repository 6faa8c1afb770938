#include "safetensors/fuzz_target.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <tuple>

#include "safetensors/header.hpp"
#include "safetensors/index.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

constexpr std::size_t kFuzzedDataBytes = 40;
constexpr std::size_t kLongestMessage = 4000;

void insist(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", rule);
  std::abort();
}

template <typename Parse>
auto unless_refused(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const FormatError& error) {
    const std::string_view message = error.what();
    insist(message.size() < kLongestMessage, "a message is short");
    insist(!has_control_character(message), "a message is only text");
    return std::nullopt;
  }
}

bool is_same_header(const Header& left, const Header& right) {
  const auto fields = [](const TensorInfo& each) {
    return std::tie(each.name, each.dtype, each.shape, each.offset, each.size_bytes);
  };
  return left.metadata == right.metadata &&
         std::ranges::equal(left.tensors, right.tensors, {}, fields, fields);
}

void fuzz_header(std::string_view json) {
  const std::size_t file_bytes = kLengthBytes + json.size() + kFuzzedDataBytes;
  const auto whole = unless_refused([&] { return parse_header(json, file_bytes, SIZE_MAX); });
  const auto cut = unless_refused([&] { return parse_header(json, file_bytes, 1); });
  insist(whole.has_value() == cut.has_value(), "pieces are refused as the whole is");
  if (!whole) return;
  insist(is_same_header(*whole, *cut), "pieces give the same header");

  std::size_t end = kLengthBytes + json.size();
  for (const TensorInfo& tensor : whole->tensors) {
    const TensorForm form = loaded_form(tensor);
    long double bytes = element_size(form.type);
    for (const std::size_t extent : form.shape) bytes *= extent;
    insist(bytes == tensor.size_bytes, "a tensor's elements fill its bytes");
    insist(tensor.offset == end && tensor.size_bytes <= kFuzzedDataBytes, "tensors tile the data");
    end += tensor.size_bytes;
  }
  insist(end == file_bytes, "tensors end with the file");

  const std::string again = encode_header(whole->tensors, whole->metadata);
  const Header reread = parse_header(again.substr(kLengthBytes), again.size() + kFuzzedDataBytes);
  insist(reread.tensors.size() == whole->tensors.size() && reread.metadata == whole->metadata,
         "what was read can be written");
}

void fuzz_index(std::string_view json) {
  auto whole = unless_refused([&] { return parse_index(json, SIZE_MAX); });
  auto cut = unless_refused([&] { return parse_index(json, 1); });
  insist(whole.has_value() == cut.has_value(), "pieces are refused as the whole is");
  if (!whole) return;
  for (Index* index : {&*whole, &*cut}) {
    for (auto& [shard, names] : *index) std::ranges::sort(names);
  }
  insist(whole == cut, "pieces give the same index");
  for (const auto& [shard, names] : *whole) {
    const std::string path = (std::filesystem::path("/folder") / shard).lexically_normal();
    insist(path.starts_with("/folder/"), "shards are in the folder");
  }
}

}  // namespace
}  // namespace memlane::safetensors

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view json(reinterpret_cast<const char*>(data), size);
  memlane::safetensors::fuzz_header(json);
  memlane::safetensors::fuzz_index(json);
  return 0;
}
