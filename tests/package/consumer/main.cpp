// Uses each part of the API through the shared library, so that a missing export fails to link.
#include <array>
#include <iostream>
#include <sstream>
#include <utility>
#include <vector>

#include <memlane/memlane.hpp>

namespace {

using namespace memlane;

// Made before the library's first use, and so destroyed after anything that the library makes.
DeviceMemory kept_until_exit;

bool buffers_work(const Device& device) {
  const Stream stream(device);
  kept_until_exit = DeviceMemory(4, device, {.name = "kept", .stream = stream});
  kept_until_exit.fill(std::byte{1});
  kept_until_exit.view(2, 2).copy_from_host(std::array<char, 2>{2, 3});
  std::array<char, 4> host{};
  kept_until_exit.copy().copy_into(MemoryView::borrow(host.data(), host.size(), Device::cpu()));
  return host == std::array<char, 4>{1, 1, 2, 3};
}

bool tensors_work() {
  Tensor<int, 2> typed({2, 3}, Device::cpu(), "x");
  typed(1, typed.extent(1) - 1) = 5;
  std::ostringstream text;
  text << typed;
  const AnyTensor any = std::move(typed);
  text << any << any.element_type() << any.memory() << any.memory().view();
  return any.at<int>(1, 2) == 5 && text.str().starts_with("Tensor('x'");
}

bool resources_work() {
  DynamicMemoryResource resource(DeviceType::cpu);
  const std::pmr::vector<int> numbers(10, 7, &resource);
  return resource.pool().owns(numbers.data());
}

bool errors_keep_their_types(const Device& device) {
  try {
    const DeviceMemory too_large(2 << 20, device, {.pool = Pool(device, {.limit = 0})});
  } catch (const OutOfMemory& error) {
    return error.figures().limit == 0;
  }
  return false;
}

}  // namespace

int main() {
  const Device device = Device::best();
  const std::array<std::pair<const char*, bool>, 4> results = {{
      {"buffers", buffers_work(device)},
      {"tensors", tensors_work()},
      {"resources", resources_work()},
      {"errors", errors_keep_their_types(device)},
  }};
  int failures = 0;
  for (const auto& [part, passed] : results) {
    std::cout << part << " on " << device << (passed ? ": passed\n" : ": FAILED\n");
    failures += passed ? 0 : 1;
  }
  return failures;
}
