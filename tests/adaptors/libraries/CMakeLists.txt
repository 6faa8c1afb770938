# The adaptors against Thrust, CUB, CCCL and RMM themselves. Their versions and settings cannot
# share a program, so each has its own, which takes the same flags as memlane_tests.
if(MEMLANE_SANITIZE OR NOT MEMLANE_HAS_CUDA OR NOT TARGET CUDA::cudart_static)
  return()
endif()

set(MEMLANE_RMM_RELEASES ${PROJECT_SOURCE_DIR}/.cache/rmm CACHE PATH
    "Holds a folder for each release of RMM to test, with its librmm and rapids_logger packages")

add_custom_target(memlane_adaptor_tests)
set(experimental LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)

function(add_library_tests name)
  set(target memlane_${name}_tests)
  add_test_program(${target} ${ARGN})
  add_dependencies(memlane_adaptor_tests ${target})
  add_test(NAME ${name} COMMAND ${target} --driver=fake --gtest_brief=1)
  if(NOT name STREQUAL thrust_host)
    add_test(NAME ${name}_real_gpu COMMAND ${target} --driver=real --gtest_brief=1)
    set_tests_properties(${name}_real_gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
  endif()
endfunction()

function(skip_library_tests name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED, ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endfunction()

add_library_tests(thrust_host thrust_host_test.cpp)
target_compile_definitions(memlane_thrust_host_tests PRIVATE
                           THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
target_include_directories(memlane_thrust_host_tests SYSTEM PRIVATE ${cccl})

if(MEMLANE_WORKING_NVCC AND MEMLANE_WORKING_NVCC STREQUAL CUDAToolkit_NVCC_EXECUTABLE)
  # Only PTX is made, which the driver compiles for the GPU at hand.
  set(flags -std=c++20 -arch=compute_75 -D${experimental} -Xcompiler=-fPIE,-Wall,-Wextra
      -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/tests)
  if(MEMLANE_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror=all-warnings)
  endif()
  set(gtest $<TARGET_PROPERTY:GTest::gtest,INTERFACE_INCLUDE_DIRECTORIES>)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/thrust_test.cu)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/thrust_test.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${MEMLANE_WORKING_NVCC} ${flags} "$<$<BOOL:${gtest}>:-I$<JOIN:${gtest},;-I>>"
            -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Compiling tests/adaptors/libraries/thrust_test.cu"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library_tests(thrust ${object})
  target_link_libraries(memlane_thrust_tests PRIVATE CUDA::cudart_static)
else()
  skip_library_tests(thrust "there is no working nvcc")
endif()

file(GLOB releases CONFIGURE_DEPENDS ${MEMLANE_RMM_RELEASES}/*/librmm)
foreach(rmm IN LISTS releases)
  cmake_path(GET rmm PARENT_PATH folder)
  cmake_path(GET folder FILENAME release)
  string(MAKE_C_IDENTIFIER rmm_${release} name)
  set(logger ${folder}/rapids_logger)
  add_library_tests(${name} rmm_test.cpp)
  target_compile_definitions(memlane_${name}_tests PRIVATE ${experimental})
  target_include_directories(memlane_${name}_tests SYSTEM BEFORE PRIVATE ${rmm}/include
                             ${rmm}/include/rapids ${logger}/include)
  target_link_libraries(memlane_${name}_tests PRIVATE ${rmm}/lib64/librmm.so CUDA::cudart_static
                        ${logger}/lib64/librapids_logger.so)
  # The older kind of search path serves librmm's own dependency too.
  target_link_options(memlane_${name}_tests PRIVATE LINKER:--disable-new-dtags)
endforeach()
if(NOT releases)
  skip_library_tests(rmm "RMM is missing: run scripts/setup.sh frameworks")
endif()
