#include "writers/json.hpp"

#include <cmath>
#include <sstream>
#include <string_view>

namespace memlane::bench {

Json::Json(const std::string& text) : text_("\"") {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  for (const char letter : text) {
    if (const auto code = static_cast<unsigned char>(letter); code < 0x20) {
      text_.append("\\u00").append({kHexDigits[code >> 4], kHexDigits[code & 15]});
      continue;
    }
    if (letter == '"' || letter == '\\') text_ += '\\';
    text_ += letter;
  }
  text_ += '"';
}

Json::Json(double number) {
  if (!std::isfinite(number)) return;
  std::ostringstream out;
  out << number;
  text_ = out.str();
}

Json Json::object(const Members& members) {
  std::vector<std::string> items;
  items.reserve(members.size());
  for (const auto& [name, value] : members) items.push_back(Json(name).text_ + ": " + value.text_);
  return enclose('{', items, '}');
}

Json Json::array(const std::vector<Json>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const Json& item : items) texts.push_back(item.text_);
  return enclose('[', texts, ']');
}

Json Json::enclose(char open, const std::vector<std::string>& items, char close) {
  Json result;
  std::string& text = result.text_;
  text.assign(1, open);
  for (const std::string& item : items) {
    text += text.size() == 1 ? "\n  " : ",\n  ";
    for (const char letter : item) {
      text += letter;
      if (letter == '\n') text += "  ";
    }
  }
  if (!items.empty()) text += '\n';
  text += close;
  return result;
}

}  // namespace memlane::bench
