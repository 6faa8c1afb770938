add_executable(memlane_tour tour.cpp)
memlane_compile_options(memlane_tour)
target_link_libraries(memlane_tour PRIVATE memlane::memlane)

if(MEMLANE_BUILD_TESTS)
  add_test(NAME tour COMMAND memlane_tour)
endif()

# The host's sanitizers see nothing of a kernel, so those builds are spared the time.
if(MEMLANE_HAS_CUDA AND MEMLANE_WORKING_NVCC AND NOT MEMLANE_SANITIZE
   AND MEMLANE_WORKING_NVCC STREQUAL CUDAToolkit_NVCC_EXECUTABLE)
  add_subdirectory(smem)
endif()
