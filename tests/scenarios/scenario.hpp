// The ways in which other memory libraries broke are tried here on each sort of pool and stream.
#pragma once

#include <optional>

#include <memlane/pool.hpp>

#include "kit/rig.hpp"

namespace memlane::testing {

enum class PoolSort { cpu, gpu_pages, gpu_chunks, gpu_pinned };

/// How much the library may assume about a stream's life.
enum class StreamSort { owned, with_owner, borrowed, bare };

struct Setting {
  PoolSort pool;
  StreamSort streams;
};
std::ostream& operator<<(std::ostream& out, const Setting& setting);

/// Each of `pools` with each sort of stream.
[[nodiscard]] std::vector<Setting> with_every_stream(std::initializer_list<PoolSort> pools);
[[nodiscard]] std::vector<Setting> every_setting();
[[nodiscard]] std::vector<Setting> every_gpu_setting();

#define MEMLANE_SCENARIO_IN(suite, settings)                       \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(settings), \
                           ::testing::PrintToStringParamName())

/// A stream of one sort. The native stream is destroyed with it, whatever work is pending.
class SortedStream {
 public:
  SortedStream(const Device& device, StreamSort sort);

  operator const Stream&() const { return stream_; }  // NOLINT(google-explicit-constructor)
  const Stream* operator->() const { return &stream_; }

 private:
  std::optional<ForeignStream> foreign_;
  Stream stream_;
};

class Scenario : public ::testing::TestWithParam<Setting> {
 protected:
  void SetUp() override;

  [[nodiscard]] static Device device();
  [[nodiscard]] static Pool new_pool(std::optional<std::size_t> limit = std::nullopt);
  [[nodiscard]] static SortedStream new_stream() { return {device(), GetParam().streams}; }
};

/// One size from the streams' caches, and one of several pages.
inline constexpr std::size_t kSmallBlock = 48 * kKiB;
inline constexpr std::size_t kLargeBlock = 6 * kMiB;

/// Allocates on `stream`, and queues a fill there.
[[nodiscard]] void* filled_block(const Pool& pool, const Stream& stream, std::uint8_t value,
                                 std::size_t bytes);

/// Blocks of `bytes`, filled with `value`, until the pool's limit is reached. No stream is stalled.
[[nodiscard]] std::vector<void*> exhaust(const Pool& pool, const Stream& stream, std::uint8_t value,
                                         std::size_t bytes);

}  // namespace memlane::testing
