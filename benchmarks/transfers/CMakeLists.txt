add_executable(memlane_transfers cases.cpp file_cases.cpp groups.cpp main.cpp measure.cpp options.cpp
               report.cpp workspace.cpp)
memlane_compile_options(memlane_transfers)
target_link_libraries(memlane_transfers PRIVATE memlane_bench_writers Threads::Threads)

# The static runtime loads the driver at its first call, so the program starts anywhere.
if(MEMLANE_HAS_CUDA AND TARGET CUDA::cudart_static)
  target_sources(memlane_transfers PRIVATE cuda_peer.cpp)
  target_compile_definitions(memlane_transfers PRIVATE MEMLANE_CUDA_PEER)
  target_link_libraries(memlane_transfers PRIVATE CUDA::cudart_static)
endif()

if(MEMLANE_BUILD_TESTS)
  # The program fails if any case writes a wrong byte.
  add_test(NAME benchmark.Transfers.RunsEveryGroupOnTheCpu
           COMMAND memlane_transfers --max-size 64K --json transfers_test.json)
  set_tests_properties(benchmark.Transfers.RunsEveryGroupOnTheCpu PROPERTIES
                       ENVIRONMENT MEMLANE_DEVICE=cpu)
endif()
