// JSON whose members keep their order.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

namespace memlane::bench {

using Json = nlohmann::ordered_json;

template <class Value>
[[nodiscard]] Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

[[nodiscard]] inline Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

[[nodiscard]] inline Json object_of(const std::vector<std::pair<std::string, std::string>>& pairs) {
  return Json::object_t(pairs.begin(), pairs.end());
}

/// Indented. A file's name or a variable's value need not be UTF-8, so bad bytes are replaced.
[[nodiscard]] inline std::string to_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace memlane::bench
