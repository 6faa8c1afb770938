# The examples of <memlane/smem.hpp>, and memlane_smem, which checks and times them on a GPU.
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE})
set(include ${PROJECT_SOURCE_DIR}/include)

if(MEMLANE_BUILD_TESTS)
  add_test(NAME smem_example_kernels
           COMMAND ${CMAKE_COMMAND} -DNVCC=${nvcc} -DINCLUDE=${include}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/CompileKernels.cmake)
endif()

if(NOT TARGET CUDA::cudart_static)
  message(STATUS "memlane: building without memlane_smem (there is no static CUDA runtime)")
  return()
endif()

# -arch=sm_90 embeds PTX too, for later GPUs. The host code only checks, so it is barely optimized.
set(flags -std=c++17 -I${include} -arch=sm_90 -O1 -Xcompiler=-fPIE,-Wall,-Wextra,-Wno-psabi)
if(MEMLANE_WARNINGS_AS_ERRORS)
  list(APPEND flags -Werror=all-warnings)
endif()
set(objects "")
foreach(name IN ITEMS main traps)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/checks/${name}.cu)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${nvcc} ${flags} -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Compiling examples/smem/checks/${name}.cu"
    VERBATIM)
  list(APPEND objects ${object})
endforeach()

add_executable(memlane_smem ${objects})
set_target_properties(memlane_smem PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(memlane_smem PRIVATE CUDA::cudart_static)
