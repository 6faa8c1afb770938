// Gives the fuzz target the files named as arguments, and the same random changes of them each run.
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <string>

#include "fuzz_target.hpp"

namespace {

constexpr unsigned kRunsPerFile = 1500;

void mutate(std::string& bytes, std::mt19937& random) {
  const std::size_t at = random() % bytes.size();
  const std::size_t other = random() % bytes.size();
  const std::size_t length = 1 + random() % 48;
  switch (random() % 8) {
    case 0: bytes.resize(at + 1); break;
    case 1: bytes.erase(at + 1, length); break;
    case 2: bytes.insert(at, bytes.substr(other, length)); break;
    case 3: bytes[at] = static_cast<char>(random()); break;
    case 4: bytes[at] = bytes[other]; break;
    default: bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 4);
  }
}

}  // namespace

int main(int count, char** arguments) {
  for (int index = 1; index < count; ++index) {
    std::ostringstream sample;
    if (!(sample << std::ifstream(arguments[index], std::ios::binary).rdbuf())) {
      std::cerr << arguments[index] << " is missing or empty\n";
      return 2;
    }
    std::mt19937 random(1);
    for (unsigned run = 0; run < kRunsPerFile; ++run) {
      std::string bytes = sample.str();
      for (unsigned change = 0; change < run % 4; ++change) mutate(bytes, random);
      LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    }
  }
  return count > 1 ? 0 : 2;
}
