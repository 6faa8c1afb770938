// Runs each example and its twin against a reference on the host, and compares their costs.
#pragma once

#include <cstring>
#include <vector>

#include "../by_hand/matrix_product.cuh"
#include "../by_hand/matrix_vector.cuh"
#include "../by_hand/transpose.cuh"
#include "../tensor_map.cuh"
#include "device_array.cuh"
#include "gpu_limits.cuh"
#include "timing.cuh"

namespace checks {

namespace smem = memlane::smem;

/// Integers from -range to range. Small ones sum exactly, in any order.
inline std::vector<float> random_integers(size_t count, int range, unsigned long long seed) {
  std::vector<float> values(count);
  for (float& value : values) {
    seed = seed * 6364136223846793005ULL + 1;
    value = static_cast<float>(static_cast<int>(seed >> 33) % (2 * range + 1) - range);
  }
  return values;
}

inline std::vector<tensor_core::Bfloat16> to_bfloat16(const std::vector<float>& values) {
  std::vector<tensor_core::Bfloat16> halves;
  for (const float value : values) {
    unsigned bits = 0;
    std::memcpy(&bits, &value, sizeof(bits));
    halves.push_back({static_cast<unsigned short>(bits >> 16)});
  }
  return halves;
}

inline float dot(const float* first, const float* second, int count) {
  float sum = 0;
  for (int at = 0; at != count; ++at) sum += first[at] * second[at];
  return sum;
}

/// Compares every `step`-th element of both results with `reference(index)`, and all with each
/// other.
template <typename Reference>
void check_results(const std::string& name, const DeviceArray<float>& planned,
                   const DeviceArray<float>& by_hand, size_t step, Reference reference) {
  const std::vector<float> results[] = {planned.to_host(), by_hand.to_host()};
  bool matches[] = {true, true};
  for (size_t at = 0; at < results[0].size(); at += step) {
    const float expected = reference(at);
    for (const int which : {0, 1}) matches[which] &= results[which][at] == expected;
  }
  expect(matches[0], name + " matches the reference");
  expect(matches[1] && results[0] == results[1], name + " by hand gives the same");
}

template <typename Kernel>
void check_registers(const std::string& name, Kernel* planned, Kernel* by_hand) {
  const int used = attributes_of(planned).numRegs;
  const int allowed = attributes_of(by_hand).numRegs;
  expect(used <= allowed, name + " uses " + std::to_string(used) + " registers, and by hand " +
                              std::to_string(allowed));
}

/// Times are reported and fail nothing, because they depend on what else the GPU is doing.
inline void print_times(const std::vector<float>& milliseconds) {
  std::printf("time   %.4f ms, and by hand %.4f ms: a ratio of %.4f\n", milliseconds[0],
              milliseconds[1], milliseconds[0] / milliseconds[1]);
}

inline void check_transpose(int rows, int columns, bool is_timed) {
  using namespace transpose;
  const size_t count = static_cast<size_t>(rows) * columns;
  const std::vector<float> values = random_integers(count, 1 << 23, 1);
  const DeviceArray<float> input(values), output(count), twin_output(count);

  const dim3 grid(rows / kSide, columns / kSide);
  const auto launch = smem::launcher<Plan>(planned);
  const smem::Launcher launch_twin(by_hand, kBytesByHand);
  const auto run = [&] { launch(grid, kThreads, {}, input.data(), output.data(), rows, columns); };
  const auto run_twin = [&] {
    launch_twin(grid, kThreads, {}, input.data(), twin_output.data(), rows, columns);
  };
  run();
  run_twin();
  check_results("the transpose", output, twin_output, 1,
                [&](size_t at) { return values[at % rows * columns + at / rows]; });
  if (!is_timed) return;

  const auto copy = [&] {
    require(cudaMemcpyAsync(output.data(), input.data(), input.bytes(), cudaMemcpyDeviceToDevice),
            "a device copy");
  };
  const std::vector<float> times = median_milliseconds({run, run_twin, copy});
  print_times(times);
  std::printf("time   %.0f GB/s read and written: %.1f%% of a device copy\n",
              2e-6 * input.bytes() / times[0], 100 * times[2] / times[0]);
}

inline void check_matrix_product(int m, int n, int k, bool is_timed) {
  using namespace matrix_product;
  // The host would take a minute over all of a large product. A prime step visits every column.
  const size_t step = is_timed ? 1009 : 1;
  const size_t count = static_cast<size_t>(m) * n;
  const std::vector<float> a_values = random_integers(static_cast<size_t>(m) * k, 8, 2);
  const std::vector<float> b_values = random_integers(static_cast<size_t>(n) * k, 8, 3);
  const DeviceArray<Bfloat16> a(to_bfloat16(a_values)), b(to_bfloat16(b_values));
  const DeviceArray<float> c(count), twin_c(count);

  const dim3 grid(n / kSide, m / kSide);
  const auto launch = smem::launcher<Plan>(planned);
  const smem::Launcher launch_twin(by_hand, kBytesByHand);
  const auto run = [&] { launch(grid, kThreads, {}, a.data(), b.data(), c.data(), n, k); };
  const auto run_twin = [&] {
    launch_twin(grid, kThreads, {}, a.data(), b.data(), twin_c.data(), n, k);
  };
  run();
  run_twin();
  check_results("the matrix product of depth " + std::to_string(k), c, twin_c, step,
                [&](size_t at) { return dot(&a_values[at / n * k], &b_values[at % n * k], k); });
  if (is_timed) print_times(median_milliseconds({run, run_twin}));
}

inline void check_matrix_vector(int rows, int columns, bool is_timed) {
  using namespace matrix_vector;
  const std::vector<float> values = random_integers(static_cast<size_t>(rows) * columns, 8, 4);
  const std::vector<float> weights = random_integers(columns, 100, 5);
  const DeviceArray<float> matrix(values), vector(weights), product(rows), twin_product(rows);
  const CUtensorMap map = tma::tensor_map<Layout>(matrix.data(), rows, columns);
  const auto* quads = reinterpret_cast<const float4*>(vector.data());

  const dim3 grid(rows / kThreads);
  const auto launch = smem::launcher<Plan>(planned);
  const smem::Launcher launch_twin(by_hand, kBytesByHand);
  const auto run = [&] { launch(grid, kThreads, {}, map, quads, product.data(), columns); };
  const auto run_twin = [&] {
    launch_twin(grid, kThreads, {}, map, quads, twin_product.data(), columns);
  };
  run();
  run_twin();
  check_results("the TMA product of " + std::to_string(columns) + " columns", product, twin_product,
                1, [&](size_t at) { return dot(&values[at * columns], weights.data(), columns); });
  if (is_timed) print_times(median_milliseconds({run, run_twin}));
}

/// The pipelines run both with fewer steps than stages, and several times round.
inline void check_examples() {
  check_transpose(128, 192, false);
  check_matrix_product(128, 128, 64, false);
  check_matrix_product(256, 384, 448, false);
  check_matrix_vector(128, 32, false);
  check_matrix_vector(384, 416, false);
  check_registers("the transpose", transpose::planned, transpose::by_hand);
  check_registers("the matrix product", matrix_product::planned, matrix_product::by_hand);
  check_registers("the TMA product", matrix_vector::planned, matrix_vector::by_hand);
}

/// The two that memory bounds move far more than an L2 cache holds.
inline void time_examples() {
  check_transpose(8192, 12288, true);
  check_matrix_product(4096, 4096, 4096, true);
  check_matrix_vector(98304, 1024, true);
}

}  // namespace checks
