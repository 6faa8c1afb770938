find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(WARNING "memlane: no benchmarks, since zlib's headers were not found")
  return()
endif()

# What both programs write their results with.
set(writers report/json.cpp report/machine.cpp report/table.cpp)
add_library(memlane_bench_writers STATIC ${writers})
memlane_compile_options(memlane_bench_writers)
target_include_directories(memlane_bench_writers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(memlane_bench_writers PRIVATE
  MEMLANE_BUILD_TEXT="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, $<CONFIG>")
target_link_libraries(memlane_bench_writers PUBLIC memlane::memlane)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS trace/*.cpp
     allocators/*.cpp replay/*.cpp program/*.cpp report/*.cpp)
list(REMOVE_ITEM sources ${writers})
add_library(memlane_replay_parts STATIC ${sources})
memlane_compile_options(memlane_replay_parts)
target_compile_definitions(memlane_replay_parts PRIVATE MEMLANE_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(memlane_replay_parts PUBLIC memlane_bench_writers memlane_trace ZLIB::ZLIB
                      Threads::Threads ${CMAKE_DL_LIBS})

# The programs, the modules and the tests share one folder, under every generator.
set(replay_folder ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${replay_folder}>)

add_executable(memlane_replay main.cpp)
memlane_compile_options(memlane_replay)
target_link_libraries(memlane_replay PRIVATE memlane_replay_parts)

add_subdirectory(diagnostics)
add_subdirectory(gpu)
add_subdirectory(transfers)
if(MEMLANE_BUILD_TESTS)
  add_subdirectory(tests)
endif()
