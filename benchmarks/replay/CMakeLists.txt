file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS trace/*.cpp
     allocators/*.cpp measure/*.cpp program/*.cpp report/*.cpp)
add_library(memlane_replay_parts STATIC ${sources})
memlane_compile_options(memlane_replay_parts)
target_compile_definitions(memlane_replay_parts PRIVATE MEMLANE_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(memlane_replay_parts PUBLIC memlane_bench_writers memlane_trace ZLIB::ZLIB
                      Threads::Threads ${CMAKE_DL_LIBS})

add_executable(memlane_replay main.cpp)
memlane_compile_options(memlane_replay)
target_link_libraries(memlane_replay PRIVATE memlane_replay_parts)

add_subdirectory(gpu)
if(MEMLANE_BUILD_TESTS)
  add_subdirectory(tests)
endif()
