# Uses memlane from another CMake project, in both of the ways that it supports.
if(MEMLANE_SANITIZE)
  return()  # The other project is built without the sanitizer's runtime.
endif()

set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
set(installed ${CMAKE_CURRENT_BINARY_DIR}/installed)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded)
set(configure ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_SOURCE_DIR}/consumer -G ${CMAKE_GENERATOR}
    -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
if(MEMLANE_HAS_CUDA AND CUDAToolkit_NVCC_EXECUTABLE)
  set(with_kernel -DCMAKE_CUDA_COMPILER=${CUDAToolkit_NVCC_EXECUTABLE})
endif()

# A test that runs after the step named `after`, and only if that passed.
function(add_package_step name after)
  add_test(NAME package_${name} COMMAND ${ARGN})
  set_tests_properties(package_${name} PROPERTIES FIXTURES_SETUP ${name} FIXTURES_REQUIRED "${after}")
endfunction()

add_package_step(clean "" ${CMAKE_COMMAND} -E rm -rf ${prefix} ${installed} ${embedded})
add_package_step(install clean
                 ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --config $<CONFIG> --prefix ${prefix})
add_package_step(find install ${configure} -B ${installed} -DCMAKE_PREFIX_PATH=${prefix} ${with_kernel})
add_package_step(build find ${CMAKE_COMMAND} --build ${installed})
add_package_step(run build ${installed}/consumer)
if(with_kernel)
  add_package_step(kernel build ${installed}/kernel)
  set_tests_properties(package_kernel PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endif()
add_package_step(subdirectory clean ${configure} -B ${embedded} -DMEMLANE_SOURCE=${PROJECT_SOURCE_DIR})
