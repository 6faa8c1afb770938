// What a load's options choose from a checkpoint.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include <memlane/safetensors.hpp>

#include "safetensors/catalog.hpp"
#include "safetensors/runs.hpp"

namespace memlane::safetensors {

struct TensorPart {
  TensorForm form;
  /// In its file. Meaningless if it has no elements.
  Runs runs;
};

class Selection {
 public:
  /// Throws `std::out_of_range` for a name or a slice that is not there.
  Selection(const Catalog& catalog, const LoadOptions& options);

  /// In the order of their bytes.
  [[nodiscard]] const std::vector<const TensorInfo*>& tensors() const noexcept { return tensors_; }
  [[nodiscard]] TensorPart part_of(const TensorInfo& tensor) const;
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_bytes_; }

 private:
  std::vector<const TensorInfo*> tensors_;
  std::map<const TensorInfo*, TensorPart> slices_;
  std::size_t size_bytes_ = 0;
};

}  // namespace memlane::safetensors
