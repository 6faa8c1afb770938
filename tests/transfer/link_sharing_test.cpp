// When uploads do without the thread pool. The times are made up, not measured.
#include "transfer/link_sharing.hpp"

#include <gtest/gtest.h>

namespace memlane::testing {
namespace {

using std::chrono::microseconds;

class SharedLink : public ::testing::Test {
 protected:
  static constexpr std::size_t kUploadBytes = std::size_t{4} << 20;

  [[nodiscard]] bool is_alone() const { return sharing_.one_thread_suffices(kUploadBytes, now_); }
  void upload(int count, int time, int link_wait) {
    for (; count != 0; --count) {
      const bool had_helpers = !is_alone();
      now_ += microseconds(time);
      sharing_.note({kUploadBytes, microseconds(time), microseconds(link_wait), had_helpers}, now_);
    }
  }

  detail::LinkSharing sharing_;
  detail::LinkSharing::Clock::time_point now_{std::chrono::hours(1)};
};

TEST_F(SharedLink, IsNotSuspectedOfAFastLinkOrASlowHost) {
  upload(100, 180, 130);
  EXPECT_FALSE(is_alone());
  upload(100, 2000, 20);
  EXPECT_FALSE(is_alone());
  upload(1, 700, 600);
  EXPECT_FALSE(is_alone());
}

TEST_F(SharedLink, SendsTheHelpersAwayWhileItLasts) {
  upload(2, 700, 600);
  EXPECT_TRUE(is_alone());
  upload(1000, 650, 200);
  EXPECT_TRUE(is_alone());
  upload(30, 430, 20);
  EXPECT_FALSE(is_alone());
}

TEST_F(SharedLink, IsForgottenAfterAPause) {
  upload(100, 700, 600);
  now_ += std::chrono::seconds(1);
  EXPECT_FALSE(is_alone());
}

}  // namespace
}  // namespace memlane::testing
