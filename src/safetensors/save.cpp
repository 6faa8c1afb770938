#include <memlane/safetensors.hpp>

#include <algorithm>
#include <stdexcept>
#include <unordered_set>
#include <utility>

#include "base/message.hpp"
#include "safetensors/destination.hpp"
#include "safetensors/dtypes.hpp"
#include "safetensors/header.hpp"
#include "safetensors/range_queue.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

struct SizedEntry {
  const Entry* entry;
  std::size_t bytes;
};
using ShardPlan = std::vector<SizedEntry>;

/// Throws unless it can be saved.
std::size_t checked_size(const Entry& entry) {
  const auto refuse = [&](const std::string& fault) {
    throw std::invalid_argument(show_tensor(entry.name) + " " + fault);
  };
  std::size_t bytes = 0;
  if (std::ranges::count(entry.axes, 0, &Axis::extent) == 0) {
    std::size_t span = bytes = entry.element_bytes;
    for (const Axis& axis : entry.axes) {
      std::size_t reach = 0;
      if (__builtin_mul_overflow(bytes, axis.extent, &bytes) ||
          __builtin_mul_overflow(axis.extent - 1, axis.stride_bytes, &reach) ||
          __builtin_add_overflow(span, reach, &span)) {
        refuse("has extents and strides that overflow");
      }
    }
    if (span > entry.memory.size_bytes()) {
      refuse("spans " + detail::count_bytes(span) + ", but its memory has " +
             detail::count_bytes(entry.memory.size_bytes()));
    }
  }
  const std::string fault = find_fault(entry.name, entry.dtype, entry.shape, bytes);
  if (!fault.empty()) refuse(fault);
  return bytes;
}

/// Entries fill the shards in the order given, so that a layer's tensors stay together. There is
/// always one.
std::vector<ShardPlan> plan_shards(const std::vector<Entry>& entries, std::size_t most_bytes) {
  if (most_bytes == 0) throw std::invalid_argument("max_shard_bytes is zero");
  std::vector<ShardPlan> shards(1);
  std::unordered_set<std::string_view> names;
  std::size_t filled = 0;
  for (const Entry& entry : entries) {
    if (!names.insert(entry.name).second) {
      throw std::invalid_argument(show_tensor(entry.name) + " is given twice");
    }
    const std::size_t bytes = checked_size(entry);
    if (filled != 0 && bytes > most_bytes - std::min(filled, most_bytes)) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back({&entry, bytes});
    filled += bytes;
  }
  // The widest elements come first, which aligns them all without the gaps that are forbidden.
  for (ShardPlan& shard : shards) {
    std::ranges::sort(shard, {}, [](const SizedEntry& each) {
      return std::pair(SIZE_MAX - find_dtype(each.entry->dtype)->bits, each.entry);
    });
  }
  return shards;
}

/// Gives the bytes of its tensors.
std::size_t queue_shard(const ShardPlan& shard, const Metadata& metadata, Destination& destination,
                        RangeQueue& queue) {
  std::vector<TensorInfo> tensors;
  tensors.reserve(shard.size());
  for (const auto& [entry, bytes] : shard) {
    tensors.push_back({entry->name, entry->dtype, entry->shape, 0, 0, bytes});
  }
  const std::string header = encode_header(tensors, metadata);
  const FileRef file = destination.add_file(header, tensors);
  std::size_t queued = 0;
  for (const auto& [entry, bytes] : shard) {
    if (bytes == 0) continue;
    queue.write(entry->name, entry->memory, Runs::of(0, entry->element_bytes, entry->axes), file,
                header.size() + queued);
    queued += bytes;
  }
  return queued;
}

Task start_save(const char* operation, const std::vector<Entry>& entries,
                const std::filesystem::path& path, const SaveOptions& options) try {
  const auto shards = plan_shards(entries, options.max_shard_bytes.value_or(SIZE_MAX));
  // The writes borrow its descriptors, so it outlives the group, even if that cannot be joined.
  const auto destination =
      std::make_shared<Destination>(path, options.max_shard_bytes.has_value(), shards.size());
  detail::TaskGroup group(operation, options.stop);
  RangeQueue queue(RangeQueue::Direction::write, group, options.stream);
  std::size_t bytes = 0;
  for (const ShardPlan& shard : shards) {
    bytes += queue_shard(shard, options.metadata, *destination, queue);
  }
  queue.flush();
  // The task is left the only share, so that what a failure leaves is gone by its end.
  auto conclude = [files = destination, stop = options.stop](const std::exception_ptr& failure) {
    if (failure) std::rethrow_exception(failure);
    files->commit(stop);
  };
  return std::move(group).join(bytes, std::move(conclude), true);
} catch (...) {
  detail::rethrow_within("cannot save " + show_path(path));
}

bool is_gpu_stream(const Stream& stream) {
  return stream && stream.device().type() != DeviceType::cpu;
}

}  // namespace

void save(const std::vector<Entry>& entries, const std::filesystem::path& path,
          const SaveOptions& options) {
  start_save("safetensors::save", entries, path, options).wait();
}

Task save_async(const std::vector<Entry>& entries, const std::filesystem::path& path,
                const SaveOptions& options) {
  const auto is_on_gpu = [](const Entry& entry) { return is_gpu_stream(entry.memory.stream()); };
  const bool blocks = !options.background &&
                      (is_gpu_stream(options.stream) || std::ranges::any_of(entries, is_on_gpu));
  Task task = start_save("safetensors::save_async", entries, path, options);
  if (blocks) detail::wait_for_end(task);
  return task;
}

}  // namespace memlane::safetensors
