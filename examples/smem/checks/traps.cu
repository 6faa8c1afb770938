#define MEMLANE_SMEM_CHECKED 1

#include "traps.cuh"

#include <unistd.h>

#include <memlane/smem.hpp>

#include "verdict.cuh"

namespace checks::traps {
namespace {

namespace smem = memlane::smem;

constexpr int kBytes = 256;

__global__ void write_row(int row) {
  smem::SharedMemoryManager<16> manager;
  manager.tile<float, smem::RowMajor<4, 8>>()(row, 0) = 1;
}

__global__ void take_bytes(int count) {
  smem::SharedMemoryManager<> manager;
  manager.array<char>(count)[0] = 1;
}

int provoke_past(void (*kernel)(int), int last_valid) {
  const smem::Launcher launch(kernel, kBytes);
  launch(1, 1, {}, last_valid);
  require(cudaDeviceSynchronize(), "the valid launch");
  launch(1, 1, {}, last_valid + 1);
  return cudaDeviceSynchronize() != cudaSuccess ? 0 : 1;
}

void check_child(const std::string& mistake, const std::string& message) {
  const std::string command = "/proc/" + std::to_string(getpid()) + "/exe --trap " + mistake;
  FILE* child = popen((command + " 2>&1").c_str(), "r");
  if (child == nullptr) throw std::runtime_error("cannot run " + command);
  std::string output;
  for (int letter = 0; (letter = std::fgetc(child)) != EOF;) output += static_cast<char>(letter);
  const bool has_trapped = pclose(child) == 0;
  const bool has_explained = output.find(message) != std::string::npos;
  expect(has_trapped && has_explained, "the checked build traps with: " + message);
  if (!has_explained) std::printf("       it printed: %s\n", output.c_str());
}

}  // namespace

int provoke(const std::string& mistake) {
  if (mistake == "index") return provoke_past(write_row, 3);
  if (mistake == "size") return provoke_past(take_bytes, kBytes);
  throw std::invalid_argument("--trap takes index or size, not " + mistake);
}

void check() {
  check_child("index", "row 4 is outside a tile of 4 rows");
  check_child("size", "257 bytes of shared memory are needed, and there are 256");
}

}  // namespace checks::traps
