#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

namespace memlane::testing {

/// Whether `call` throws an `Error` whose message has all of `words`. Other types pass through.
template <typename Error, typename Call>
[[nodiscard]] ::testing::AssertionResult throws(
    Call&& call, std::initializer_list<std::string_view> words = {}) {
  try {
    static_cast<void>(call());
  } catch (const Error& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return ::testing::AssertionFailure() << '"' << error.what() << "\" lacks \"" << word << '"';
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace memlane::testing
