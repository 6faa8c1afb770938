// A JSON value that is only ever written.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace memlane::bench {

class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  /// Null.
  Json() = default;
  // NOLINTBEGIN(google-explicit-constructor): so that a document reads like the JSON it makes.
  Json(const std::string& text);
  Json(double number);
  template <std::integral Integer>
  Json(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      text_ = number ? "true" : "false";
    } else {
      text_ = std::to_string(number);
    }
  }
  template <class Value>
  Json(const std::optional<Value>& value) : Json(value ? Json(*value) : Json()) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] static Json object(const Members& members);
  [[nodiscard]] static Json array(const std::vector<Json>& items);

  [[nodiscard]] const std::string& text() const noexcept { return text_; }

 private:
  static Json enclose(char open, const std::vector<std::string>& items, char close);

  std::string text_ = "null";
};

template <class Item, class Convert>
[[nodiscard]] Json array_of(const std::vector<Item>& items, const Convert& convert) {
  std::vector<Json> converted;
  converted.reserve(items.size());
  for (const Item& item : items) converted.push_back(convert(item));
  return Json::array(converted);
}

}  // namespace memlane::bench
