find_package(GTest REQUIRED)

set(MEMLANE_TEST_FOLDERS device pool memory transfer scenarios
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
# Compiling the tests takes longer than running them.
target_compile_options(memlane_tests PRIVATE -O1)

add_test(NAME cpu_and_fake_driver COMMAND memlane_tests --driver=fake)
add_test(NAME real_gpu COMMAND memlane_tests --driver=real)
set_tests_properties(real_gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/package/CMakeLists.txt)
  add_subdirectory(package)
endif()
