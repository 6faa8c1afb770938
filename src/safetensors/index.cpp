#include "safetensors/index.hpp"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <iterator>

#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

class IndexVisitor final : public JsonVisitor {
 public:
  void key(std::size_t depth, std::string_view name) override {
    if (depth == 1) {
      in_map_ = name == "weight_map";
      if (in_map_ && has_map) throw FormatError("the index has its weight_map twice");
      has_map = has_map || in_map_;
    } else if (in_map_) {
      tensor_ = name;
    }
  }

  void value(std::size_t depth, const JsonValue& value) override {
    const bool is_object = value.kind == JsonValue::Kind::object;
    if (depth == 0 && !is_object) throw FormatError("the index is not a JSON object");
    if (!in_map_) return;
    if (depth == 1) {
      if (!is_object) throw FormatError("the index's weight_map is not a JSON object");
      return;
    }
    if (value.kind != JsonValue::Kind::text) {
      throw FormatError("the file of " + show_tensor(*tensor_) + " is not given as a string");
    }
    auto shard = index.find(value.text);
    if (shard == index.end()) shard = index.try_emplace(std::string(value.text)).first;
    shard->second.push_back(*tensor_);
  }

  [[nodiscard]] const std::string* tensor() const noexcept override {
    return tensor_ ? &*tensor_ : nullptr;
  }
  [[nodiscard]] bool ended_in_list() const noexcept override { return in_map_; }

  Index index;
  bool has_map = false;

 private:
  bool in_map_ = false;
  std::optional<std::string> tensor_;
};

/// The check is of the words alone: in a model hub's cache, every shard is a link to elsewhere.
std::string checked_shard_path(const std::string& given, const std::string& tensor) {
  const auto refuse = [&](const char* fault) {
    throw FormatError("the file of " + show_tensor(tensor) + " is given as " + show_text(given) +
                      ", which " + fault);
  };
  if (given.empty() || given.size() >= PATH_MAX || has_control_character(given)) {
    refuse("is no file's name");
  }
  const std::filesystem::path path = given;
  if (path.is_absolute() || std::find(path.begin(), path.end(), "..") != path.end()) {
    refuse("is outside the index's folder");
  }
  return path.lexically_normal();
}

}  // namespace

Index parse_index(std::string_view json, std::size_t piece_bytes) {
  constexpr Seam kSeam{.last = '"', .closing = "}}", .opening = R"({"weight_map":{)"};
  auto pieces = visit_in_pieces<IndexVisitor>(json, "the index", kSeam, piece_bytes);
  if (!pieces.front().has_map) throw FormatError("the index has no weight_map");
  Index index;
  for (IndexVisitor& piece : pieces) {
    for (auto& [shard, names] : piece.index) {
      std::vector<std::string>& all = index[checked_shard_path(shard, names.front())];
      all.insert(all.end(), std::move_iterator(names.begin()), std::move_iterator(names.end()));
    }
  }
  return index;
}

std::string encode_index(const Index& index, std::size_t total_bytes) {
  std::string json = "{\n  \"metadata\": {\n    \"total_size\": " + std::to_string(total_bytes) +
                     "\n  },\n  \"weight_map\": {";
  for (const auto& [shard, names] : index) {
    const std::string file = to_json(shard);
    for (const std::string& name : names) {
      json += (json.back() == '{' ? "\n    " : ",\n    ") + to_json(name) + ": " + file;
    }
  }
  return json + "\n  }\n}\n";
}

}  // namespace memlane::safetensors
