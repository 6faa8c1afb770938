// A tensor as a kernel sees it.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>

#ifdef __CUDACC__
#define MEMLANE_HOST_DEVICE __host__ __device__
#else
#define MEMLANE_HOST_DEVICE
#endif

namespace memlane {

/// A pointer and row-major extents, to pass to a kernel by value. It owns nothing and checks
/// nothing.
template <typename T, std::size_t Rank>
class TensorView {
 public:
  TensorView() = default;
  TensorView(T* data, const std::array<std::size_t, Rank>& shape) noexcept : data_(data) {
    for (std::size_t axis = 0; axis != Rank; ++axis) extents_[axis] = shape[axis];
  }

  /// Adds `const` to the elements.
  template <typename Mutable, typename = std::enable_if_t<std::is_same_v<const Mutable, T>>>
  // NOLINTNEXTLINE(google-explicit-constructor)
  MEMLANE_HOST_DEVICE TensorView(const TensorView<Mutable, Rank>& other) noexcept
      : data_(other.data()) {
    for (std::size_t axis = 0; axis != Rank; ++axis) extents_[axis] = other.extent(axis);
  }

  [[nodiscard]] MEMLANE_HOST_DEVICE static constexpr std::size_t rank() noexcept { return Rank; }
  [[nodiscard]] MEMLANE_HOST_DEVICE T* data() const noexcept { return data_; }
  [[nodiscard]] MEMLANE_HOST_DEVICE std::size_t extent(std::size_t axis) const noexcept {
    return extents_[axis];
  }
  /// The number of elements.
  [[nodiscard]] MEMLANE_HOST_DEVICE std::size_t size() const noexcept {
    std::size_t count = data_ != nullptr ? 1 : 0;
    for (std::size_t axis = 0; axis != Rank; ++axis) count *= extents_[axis];
    return count;
  }

  template <typename... Index>
  MEMLANE_HOST_DEVICE T& operator()(Index... indices) const noexcept {
    static_assert(sizeof...(Index) == Rank, "a tensor takes one index for each axis");
    static_assert((std::is_integral_v<Index> && ...), "indices are integers");
    std::size_t position = 0;
    [[maybe_unused]] std::size_t axis = 0;
    ((position = position * extents_[axis++] + static_cast<std::size_t>(indices)), ...);
    return data_[position];
  }

 private:
  T* data_ = nullptr;
  // Device code cannot call the members of std::array.
  std::size_t extents_[Rank == 0 ? 1 : Rank] = {};  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace memlane

#undef MEMLANE_HOST_DEVICE
