# Compile commands for clang-tidy, of sources that are built outside this project: the PyTorch
# plug-in, which compiles itself on first use, and the install check's extension.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

function(describe_sources target pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  if(sources)
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${sources})
    memlane_compile_options(${target})
    target_link_libraries(${target} PRIVATE memlane::memlane Python::Module)
    target_include_directories(${target} SYSTEM PRIVATE ${ARGN})
  endif()
endfunction()

describe_sources(memlane_user_extension tests/package/extension/*.cpp)

set(torch ${Python_SITEARCH}/torch/include)
if(MEMLANE_HAS_CUDA AND EXISTS ${torch})
  describe_sources(memlane_torch_extension python/memlane/torch/extension/*.cpp ${torch}
                   ${torch}/torch/csrc/api/include ${CUDAToolkit_INCLUDE_DIRS})
else()
  message(STATUS "memlane: not linting the PyTorch plug-in, which needs PyTorch and CUDA's headers")
endif()
