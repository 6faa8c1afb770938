# The manual's C++ and CUDA blocks, taken from the Markdown and included in the files here, which
# give them their context. tests/python/docs checks the other blocks, and that none is left out.
if(MEMLANE_SANITIZE OR MEMLANE_LINT)
  return()
endif()

function(skip_manual_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED, ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endfunction()

find_package(Python 3.10 QUIET COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import markdown_it" RESULT_VARIABLE status
                ERROR_QUIET)
if(NOT status EQUAL 0)
  skip_manual_test(manual "it needs a Python with markdown-it-py, as `make test` sets up")
  return()
endif()
if(NOT TARGET memlane_safetensors)
  skip_manual_test(manual "it needs nlohmann/json, as `make test` sets up")
  return()
endif()

set(blocks ${CMAKE_CURRENT_BINARY_DIR}/blocks)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(
  OUTPUT ${blocks}.stamp
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/manual.py ${blocks}
  COMMAND ${CMAKE_COMMAND} -E touch ${blocks}.stamp
  DEPENDS manual.py ${pages}
  COMMENT "Taking the code blocks from the manual"
  VERBATIM)

# A snippet may name a result only to show it.
set(allowed -Wno-unused -Wno-shadow)
add_test_program(memlane_manual_tests host_test.cpp)
target_link_libraries(memlane_manual_tests PRIVATE memlane_safetensors_objects)
target_compile_options(memlane_manual_tests PRIVATE ${allowed})
target_include_directories(memlane_manual_tests PRIVATE ${blocks})
set_source_files_properties(host_test.cpp PROPERTIES OBJECT_DEPENDS ${blocks}.stamp)

add_test(NAME manual_cpu COMMAND memlane_manual_tests --driver=fake --gtest_brief=1)
set_tests_properties(manual_cpu PROPERTIES ENVIRONMENT MEMLANE_DEVICE=cpu)
if(MEMLANE_HAS_CUDA)
  add_test(NAME manual_fake_driver COMMAND memlane_manual_tests --driver=fake --gtest_brief=1)
  add_test(NAME manual_real_gpu COMMAND memlane_manual_tests --driver=real --gtest_brief=1)
  set_tests_properties(manual_real_gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
  set_tests_properties(manual_fake_driver manual_real_gpu PROPERTIES ENVIRONMENT MEMLANE_DEVICE=cuda)
endif()

if(NOT MEMLANE_HAS_CUDA OR NOT MEMLANE_WORKING_NVCC
   OR NOT MEMLANE_WORKING_NVCC STREQUAL CUDAToolkit_NVCC_EXECUTABLE)
  skip_manual_test(manual_cuda "there is no working nvcc")
  return()
endif()

set(nvcc ${MEMLANE_WORKING_NVCC} -std=c++20 -arch=compute_80 -ptx -I${PROJECT_SOURCE_DIR}/include
    -I${blocks} -Werror=all-warnings -diag-suppress=177,550)
add_test(NAME manual_cuda COMMAND ${nvcc} ${CMAKE_CURRENT_SOURCE_DIR}/toolkit.cu
         -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)

# The block is written for the newest release, which brings its own CCCL.
file(GLOB releases CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/.cache/rmm/*/librmm)
if(releases)
  list(GET releases -1 rmm)
  add_test(NAME manual_rmm COMMAND ${nvcc} ${CMAKE_CURRENT_SOURCE_DIR}/rmm.cu -I${rmm}/include/rapids
           -isystem ${rmm}/include -isystem ${rmm}/../rapids_logger/include)
else()
  skip_manual_test(manual_rmm "RMM is missing: run scripts/setup.sh frameworks")
endif()
