find_package(GTest REQUIRED)

set(MEMLANE_TEST_FOLDERS device pool memory transfer smem scenarios
    CACHE STRING "The folders of tests to build")

set(folders kit ${MEMLANE_TEST_FOLDERS})
if(MEMLANE_HAS_CUDA)
  list(APPEND folders kit/cuda fake_driver)
else()
  list(APPEND folders kit/no_cuda)
endif()
list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
if(NOT MEMLANE_HAS_CUDA)
  # These include cuda.h or drive the fake.
  list(FILTER sources EXCLUDE REGEX "_cuda_test\\.cpp$")
endif()

add_executable(memlane_tests main.cpp ${sources})
memlane_compile_options(memlane_tests)
target_include_directories(memlane_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(memlane_tests PRIVATE memlane_objects GTest::gtest)
target_precompile_headers(memlane_tests PRIVATE <gtest/gtest.h>)
# Compiling the tests takes longer than running them, and optimizing around the checks of
# UndefinedBehaviorSanitizer doubles it.
if(MEMLANE_SANITIZE MATCHES undefined)
  target_compile_options(memlane_tests PRIVATE -O0)
else()
  target_compile_options(memlane_tests PRIVATE -O1)
endif()

# Several shards for each core, so that `ctest --parallel` keeps the cores busy to the end.
set(shards 8)
math(EXPR last_shard "${shards} - 1")
foreach(shard RANGE ${last_shard})
  add_test(NAME cpu_and_fake_driver_${shard} COMMAND memlane_tests --driver=fake --gtest_brief=1)
  set_tests_properties(cpu_and_fake_driver_${shard} PROPERTIES
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${shard}")
endforeach()

# It measures the GPU's free memory, so nothing runs beside it.
add_test(NAME real_gpu COMMAND memlane_tests --driver=real --gtest_brief=1)
set_tests_properties(real_gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu RUN_SERIAL ON)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/package/CMakeLists.txt)
  add_subdirectory(package)
endif()
if(smem IN_LIST MEMLANE_TEST_FOLDERS)
  add_subdirectory(smem/compile)
endif()
