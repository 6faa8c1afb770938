#include "safetensors/header.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <iterator>
#include <utility>

#include "base/message.hpp"
#include "safetensors/dtypes.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little,
              "the format's bytes are used as they are");

[[noreturn]] void refuse_tensor(const TensorInfo& tensor, const std::string& fault) {
  throw FormatError(show_tensor(tensor.name) + " " + fault);
}

std::string show_offsets(std::uint64_t begin, std::uint64_t end) {
  return "data_offsets [" + std::to_string(begin) + ", " + std::to_string(end) + "]";
}

/// Checks each tensor by itself. Its offset counts from the header's end.
class HeaderVisitor final : public JsonVisitor {
 public:
  void key(std::size_t depth, std::string_view name) override {
    if (depth == 1) return begin_member(name);
    if (depth != 2) return;
    if (in_metadata_) {
      metadata_key_ = name;
      return;
    }
    field_ = std::ranges::find(kFields, name) - kFields.begin();
    if (field_ != kFields.size() && std::exchange(has_[field_], true)) {
      refuse("has " + std::string(name) + " twice");
    }
  }

  void value(std::size_t depth, const JsonValue& value) override {
    if (depth == 0) {
      if (value.kind != Kind::object) throw FormatError("the header is not a JSON object");
    } else if (in_metadata_) {
      add_metadata(depth, value);
    } else if (depth == 1) {
      if (value.kind != Kind::object) refuse("is not described by a JSON object");
    } else if (field_ == kDType) {
      if (value.kind != Kind::text) refuse("has a dtype that is not a string");
      header.tensors.back().dtype = value.text;
    } else if (field_ != kFields.size()) {
      add_number(depth, value);
    }
  }

  void close(std::size_t depth) override {
    if (depth == 1 && !in_metadata_) end_tensor();
  }

  [[nodiscard]] const std::string* tensor() const noexcept override {
    return header.tensors.empty() ? nullptr : &header.tensors.back().name;
  }

  Header header;
  std::size_t metadata_count = 0;

 private:
  using Kind = JsonValue::Kind;

  static constexpr std::array<std::string_view, 3> kFields = {"dtype", "shape", "data_offsets"};
  static constexpr std::size_t kDType = 0;
  static constexpr std::size_t kShape = 1;

  void begin_member(std::string_view name) {
    in_metadata_ = name == kMetadataKey;
    if (in_metadata_) {
      ++metadata_count;
      return;
    }
    header.tensors.emplace_back().name = name;
    has_ = {};
    shape_.clear();
    offsets_.clear();
  }

  void add_metadata(std::size_t depth, const JsonValue& value) {
    if (depth == 1) {
      if (value.kind == Kind::object || value.kind == Kind::null) return;
      throw FormatError("the metadata is not a JSON object");
    }
    if (value.kind != Kind::text) {
      throw FormatError("the metadata's " + show_text(metadata_key_) + " is not a string");
    }
    if (!header.metadata.emplace(metadata_key_, value.text).second) {
      throw FormatError("the metadata has " + show_text(metadata_key_) + " twice");
    }
  }

  void add_number(std::size_t depth, const JsonValue& value) {
    if (value.kind != (depth == 2 ? Kind::array : Kind::size)) {
      refuse("must have a list of whole numbers from 0 to 2^64 - 1 as its " +
             std::string(kFields[field_]));
    }
    std::vector<std::size_t>& list = field_ == kShape ? shape_ : offsets_;
    // One too many is enough to have it refused.
    if (depth == 3 && list.size() <= kMostAxes) list.push_back(value.size);
  }

  void end_tensor() {
    for (std::size_t field = 0; field != kFields.size(); ++field) {
      if (!has_[field]) refuse("has no " + std::string(kFields[field]));
    }
    if (offsets_.size() != 2) refuse("must have two data_offsets");
    if (offsets_[1] < offsets_[0]) {
      refuse("has " + show_offsets(offsets_[0], offsets_[1]) + ", which end before they begin");
    }
    TensorInfo& tensor = header.tensors.back();
    tensor.shape = shape_;
    tensor.offset = offsets_[0];
    tensor.size_bytes = offsets_[1] - offsets_[0];
    const std::string fault = find_fault(tensor.name, tensor.dtype, shape_, tensor.size_bytes);
    if (!fault.empty()) refuse(fault);
  }

  [[noreturn]] void refuse(const std::string& fault) const {
    refuse_tensor(header.tensors.back(), fault);
  }

  bool in_metadata_ = false;
  std::string metadata_key_;
  std::size_t field_ = 0;  // Past the last for one that the format does not know, and ignores.
  std::array<bool, kFields.size()> has_{};
  std::vector<std::size_t> shape_;
  std::vector<std::size_t> offsets_;
};

Header join_pieces(std::vector<HeaderVisitor> pieces) {
  Header header;
  std::size_t tensor_count = 0;
  std::size_t metadata_count = 0;
  for (const HeaderVisitor& piece : pieces) {
    tensor_count += piece.header.tensors.size();
    metadata_count += piece.metadata_count;
  }
  if (metadata_count > 1) throw FormatError("the header has its metadata twice");
  if (pieces.size() == 1) return std::move(pieces.front().header);
  header.tensors.reserve(tensor_count);
  for (HeaderVisitor& piece : pieces) {
    std::ranges::move(piece.header.tensors, std::back_inserter(header.tensors));
    header.metadata.merge(piece.header.metadata);
  }
  return header;
}

/// The tensors are in order. The format forbids gaps, in which another file could hide.
void require_tiling(const std::vector<TensorInfo>& tensors, std::uint64_t data_bytes) {
  std::uint64_t covered = 0;
  const TensorInfo* last = nullptr;
  for (const TensorInfo& tensor : tensors) {
    const std::uint64_t end = tensor.offset + tensor.size_bytes;
    const auto refuse = [&](const std::string& fault) {
      refuse_tensor(tensor, "has " + show_offsets(tensor.offset, end) + ", " + fault);
    };
    if (end > data_bytes) {
      refuse("but only " + detail::count_bytes(data_bytes) +
             " follow the header; the file may be truncated");
    }
    if (tensor.offset < covered) {
      if (tensor.name == last->name) refuse_tensor(tensor, "is in the header twice");
      refuse("which overlap those of " + show_tensor(last->name));
    }
    if (tensor.offset > covered) {
      refuse("which leave a gap of " + detail::count_bytes(tensor.offset - covered) + " before it");
    }
    covered = end;
    last = &tensor;
  }
  if (covered == data_bytes) return;
  throw FormatError("the file goes on for " + detail::count_bytes(data_bytes - covered) +
                    " after " +
                    (last != nullptr ? "the last " + show_tensor(last->name) : "the header"));
}

}  // namespace

std::size_t parse_header_length(std::string_view start, std::uint64_t file_bytes) {
  if (start.size() < kLengthBytes) {
    throw FormatError("the file has " + detail::count_bytes(start.size()) +
                      ", too few for a header");
  }
  if (start.starts_with("version ")) {
    throw FormatError("the file is a Git LFS pointer, whose contents were never fetched");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  const std::string claim = "the header's length is given as " + detail::count_bytes(length);
  if (length > kMostJsonBytes) {
    throw FormatError(claim + ", and the most is " + std::to_string(kMostJsonBytes) +
                      "; this may not be a safetensors file");
  }
  if (length > file_bytes - kLengthBytes) {
    throw FormatError(claim + ", but the file has " + detail::count_bytes(file_bytes) +
                      " in all; it may be truncated");
  }
  return length;
}

Header parse_header(std::string_view json, std::uint64_t file_bytes, std::size_t piece_bytes) {
  Header header = join_pieces(visit_in_pieces<HeaderVisitor>(
      json, "the header", {.last = '}', .closing = "}", .opening = "{"}, piece_bytes));
  const auto precedes = [](const TensorInfo& left, const TensorInfo& right) {
    return std::pair(left.offset, left.size_bytes) < std::pair(right.offset, right.size_bytes);
  };
  if (!std::ranges::is_sorted(header.tensors, precedes))
    std::ranges::sort(header.tensors, precedes);
  const std::uint64_t data_start = kLengthBytes + json.size();
  require_tiling(header.tensors, file_bytes - data_start);
  for (TensorInfo& tensor : header.tensors) tensor.offset += data_start;
  return header;
}

}  // namespace memlane::safetensors
