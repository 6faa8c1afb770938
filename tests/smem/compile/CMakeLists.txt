# What each compiler makes of <memlane/smem.hpp>, and what it says of mistakes.
if(MEMLANE_SANITIZE)
  return()
endif()

set(headers -I${PROJECT_SOURCE_DIR}/include)
set(check ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -Wall -Wextra -Werror ${headers}
    ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp)
add_test(NAME smem_compiles COMMAND ${check})

function(add_mistake number name message)
  add_test(NAME smem_refuses_${name} COMMAND ${check} -DMISTAKE=${number})
  set_tests_properties(smem_refuses_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${message}")
endfunction()

add_mistake(1 wrong_phase "error: .*does not live in this phase")
add_mistake(2 no_phase "error: .*lives only in some phases")
add_mistake(3 foreign_buffer "error: .*not part of the plan")
add_mistake(4 too_much "82032.*65536.*more shared memory|more shared memory.*82032.*65536")
add_mistake(5 unknown_architecture "error: .*not in memlane's table")
add_mistake(6 repeated_buffer "error: .*named twice")
add_mistake(7 odd_swizzle "error: .*32, 64 or 128 bytes wide")
add_mistake(8 vector_on_odd_rows "error: .*a multiple of its size apart")
add_mistake(9 vector_across_columns "error: .*elements of a row are adjacent")
add_mistake(10 vector_of_part_of_an_element "error: .*holds whole elements")

if(MEMLANE_HAS_CUDA AND CUDAToolkit_NVCC_EXECUTABLE)
  set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -arch=sm_75 -Werror all-warnings ${headers})
  add_test(NAME smem_mdspan
           COMMAND ${nvcc} -DSTAGES=2 --run ${CMAKE_CURRENT_SOURCE_DIR}/mdspan.cu -o mdspan)
  add_test(NAME smem_refuses_too_much_in_a_kernel
           COMMAND ${nvcc} -DSTAGES=8 -ptx ${CMAKE_CURRENT_SOURCE_DIR}/mdspan.cu -o kernel.ptx)
  set_tests_properties(smem_refuses_too_much_in_a_kernel PROPERTIES
                       PASS_REGULAR_EXPRESSION "more shared memory.*66544.*65536")
  add_test(NAME smem_vectors_stay_whole
           COMMAND ${nvcc} -DSTAGES=2 -ptx ${CMAKE_CURRENT_SOURCE_DIR}/mdspan.cu -o -)
  set_tests_properties(smem_vectors_stay_whole PROPERTIES PASS_REGULAR_EXPRESSION
                       "entry vectors.*st.shared.v2.*ld.shared.v4.*st.shared.v4.*ld.shared.v2")
endif()

if(TARGET CUDA::nvrtc)
  add_executable(memlane_nvrtc nvrtc.cpp)
  memlane_compile_options(memlane_nvrtc)
  target_link_libraries(memlane_nvrtc PRIVATE CUDA::nvrtc)
  foreach(checked 0 1)
    add_test(NAME smem_nvrtc_checked_${checked}
             COMMAND memlane_nvrtc ${CMAKE_CURRENT_SOURCE_DIR}/kernel.cuh -std=c++17 -arch=sm_90
                     ${headers} -DSTAGES=2 -DMEMLANE_SMEM_CHECKED=${checked})
  endforeach()
endif()
