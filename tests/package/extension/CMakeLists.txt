# A user's extension module, built against the headers and the library inside the Python package.
cmake_minimum_required(VERSION 3.22)
project(extension LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import memlane; print(memlane.get_cmake_dir())"
                OUTPUT_VARIABLE memlane_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(memlane REQUIRED)

Python_add_library(extension MODULE extension.cpp)
target_link_libraries(extension PRIVATE memlane::memlane)
