find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(memlane_replay_tests program_test.cpp replay_test.cpp synthetic_test.cpp
               trace_test.cpp)
memlane_compile_options(memlane_replay_tests)
target_link_libraries(memlane_replay_tests PRIVATE memlane_replay_parts GTest::gtest_main)
target_compile_definitions(memlane_replay_tests PRIVATE
                           MEMLANE_TRACES_FOLDER="${PROJECT_SOURCE_DIR}/benchmarks/traces")
add_dependencies(memlane_replay_tests memlane_replay)
gtest_discover_tests(memlane_replay_tests TEST_PREFIX benchmark. DISCOVERY_MODE PRE_TEST
                     DISCOVERY_TIMEOUT 60)
