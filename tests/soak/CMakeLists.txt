# The soak has a main of its own. From an archive of the rig, the linker leaves out the tests' one.
add_library(memlane_soak_rig STATIC $<TARGET_OBJECTS:memlane_rig>)
set_target_properties(memlane_soak_rig PROPERTIES LINKER_LANGUAGE CXX)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(MEMLANE_HAS_CUDA)
  list(APPEND sources cuda/holdings.cpp)
else()
  list(APPEND sources no_cuda/holdings.cpp)
endif()
add_executable(memlane_soak ${sources})
memlane_compile_options(memlane_soak)
memlane_unity_build(memlane_soak)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP soak)
set_property(TARGET memlane_soak PROPERTY PRECOMPILE_HEADERS)
target_compile_options(memlane_soak PRIVATE -O0)
target_include_directories(memlane_soak PRIVATE ..)
target_link_libraries(memlane_soak PRIVATE memlane_soak_rig memlane_objects GTest::gtest)

set(brief --seconds=1)
if(MEMLANE_SANITIZE)
  list(APPEND brief --punctual)  # It would take ten times as long to get to everything.
endif()
add_test(NAME soak_cpu COMMAND memlane_soak --on=cpu ${brief})
add_test(NAME soak_fake_driver COMMAND memlane_soak --on=fake ${brief})
add_test(NAME soak_real_gpu COMMAND memlane_soak --on=gpu)
set_tests_properties(soak_fake_driver soak_real_gpu PROPERTIES SKIP_RETURN_CODE 77)
# It measures the GPU's free memory, so nothing runs beside it.
set_tests_properties(soak_real_gpu PROPERTIES LABELS gpu RUN_SERIAL ON)
