# A short seeded run of the fuzz target, for the sanitizer build. `fuzz.sh` runs it under libFuzzer.
add_executable(memlane_trace_fuzz fuzz_target.cpp seeded_run.cpp)
memlane_compile_options(memlane_trace_fuzz)
target_include_directories(memlane_trace_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(MEMLANE_LINT)
  return()  # The readers are linted as part of memlane_trace.
endif()

# The readers alone, as one file and not optimized, compile in a fraction of the library's time.
set(folder ${PROJECT_SOURCE_DIR}/src/trace)
file(GLOB readers CONFIGURE_DEPENDS ${folder}/model.cpp ${folder}/read.cpp ${folder}/formats/*.cpp)
target_sources(memlane_trace_fuzz PRIVATE ${readers})
set_target_properties(memlane_trace_fuzz PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(memlane_trace_fuzz PRIVATE -O0
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

file(GLOB samples CONFIGURE_DEPENDS samples/*)
add_test(NAME trace_fuzz COMMAND memlane_trace_fuzz ${samples})
