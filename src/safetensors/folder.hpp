// What the files in a checkpoint's folder are called, as by Transformers and Diffusers.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace memlane::safetensors {

inline constexpr std::string_view kFileSuffix = ".safetensors";
inline constexpr std::string_view kIndexSuffix = ".safetensors.index.json";
inline constexpr std::string_view kUsualStem = "model";

/// The names in a folder, in order. Throws `FileError`.
[[nodiscard]] std::vector<std::string> list_folder(const std::filesystem::path& folder);

/// The file or the index that `path` stands for: itself, unless it is a folder.
[[nodiscard]] std::filesystem::path find_checkpoint(const std::filesystem::path& path);

/// Such as "model-00001-of-00003.safetensors", for the shard with index 0. A `tag` of letters and
/// digits goes before the suffix.
[[nodiscard]] std::string shard_name(std::string_view stem, std::size_t index, std::size_t count,
                                     std::string_view tag = {});
/// Whether `shard_name` could have made it.
[[nodiscard]] bool is_shard_name(std::string_view name, std::string_view stem);

}  // namespace memlane::safetensors
