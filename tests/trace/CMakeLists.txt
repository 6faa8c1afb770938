# A short seeded run of the fuzz target, for the sanitizer build. `fuzz.sh` runs it under libFuzzer.
add_executable(memlane_trace_fuzz fuzz_target.cpp seeded_run.cpp)
memlane_compile_options(memlane_trace_fuzz)
memlane_unity_build(memlane_trace_fuzz)
target_link_libraries(memlane_trace_fuzz PRIVATE memlane_trace)

file(GLOB samples CONFIGURE_DEPENDS samples/*)
add_test(NAME trace_fuzz COMMAND memlane_trace_fuzz ${samples})
