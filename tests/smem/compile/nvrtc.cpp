// nvrtc SOURCE OPTION...: compiles a file with NVRTC, and prints its log.
#include <nvrtc.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const std::string source = std::string("#include \"") + argv[1] + "\"";
  nvrtcProgram program = nullptr;
  if (nvrtcCreateProgram(&program, source.c_str(), "main.cu", 0, nullptr, nullptr) != 0) return 2;
  const nvrtcResult result = nvrtcCompileProgram(program, argc - 2, argv + 2);
  std::size_t length = 0;
  nvrtcGetProgramLogSize(program, &length);
  std::string log(length, '\0');
  nvrtcGetProgramLog(program, log.data());
  std::cout << log.c_str();
  nvrtcDestroyProgram(&program);
  return result == NVRTC_SUCCESS && length <= 1 ? 0 : 1;
}
