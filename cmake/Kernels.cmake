# Sets `result` to the source file that defines kernel_image(). It holds the library's kernels for
# every architecture that the toolkit supports, plus PTX, or nothing if nvcc cannot compile them.
function(memlane_kernel_image result)
  set(folder ${PROJECT_SOURCE_DIR}/src/device/cuda/kernels)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/kernel_image.cpp)
  set(embed ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake)
  set(compile ${CUDAToolkit_NVCC_EXECUTABLE} ${folder}/kernels.cu -std=c++17
      -I${PROJECT_SOURCE_DIR}/src -Wno-deprecated-gpu-targets)

  set(obstacle "there is no nvcc")
  if(CUDAToolkit_NVCC_EXECUTABLE AND NOT MEMLANE_WORKING_NVCC STREQUAL CUDAToolkit_NVCC_EXECUTABLE)
    # It refuses a host compiler that is newer than it knows, for one.
    execute_process(COMMAND ${compile} -E RESULT_VARIABLE status OUTPUT_QUIET
                    ERROR_VARIABLE obstacle)
    if(status EQUAL 0)
      set(MEMLANE_WORKING_NVCC ${CUDAToolkit_NVCC_EXECUTABLE} CACHE INTERNAL "")
    endif()
  endif()
  if(NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT MEMLANE_WORKING_NVCC STREQUAL CUDAToolkit_NVCC_EXECUTABLE)
    message(STATUS "memlane: building without kernels, so plain driver calls serve (${obstacle})")
    set(${result} ${folder}/no_image.cpp PARENT_SCOPE)
    return()
  endif()

  # Local memory is slow, and a launch that needs more of it waits for the whole device.
  set(checks -Xptxas=--warn-on-local-memory-usage)
  if(MEMLANE_WARNINGS_AS_ERRORS)
    list(APPEND checks -Werror=all-warnings)
  endif()
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.hpp)
  add_custom_command(
    OUTPUT ${image}
    BYPRODUCTS ${fatbin}
    COMMAND ${compile} ${checks} -fatbin -arch=all -Xfatbin=-compress-all --threads=0 -o ${fatbin}
    COMMAND ${CMAKE_COMMAND} -DFATBIN=${fatbin} -DSOURCE=${image} -P ${embed}
    DEPENDS ${folder}/kernels.cu ${headers} ${PROJECT_SOURCE_DIR}/src/device/kernel_arguments.hpp
            ${embed}
    COMMENT "Compiling the kernels for every GPU architecture"
    VERBATIM)
  set(${result} ${image} PARENT_SCOPE)
endfunction()
