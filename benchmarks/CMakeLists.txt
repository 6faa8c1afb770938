find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(WARNING "memlane: no benchmarks, since zlib's headers were not found")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS trace/*.cpp allocators/*.cpp replay/*.cpp program/*.cpp
     report/*.cpp)
add_library(memlane_replay_parts STATIC ${sources})
memlane_compile_options(memlane_replay_parts)
target_include_directories(memlane_replay_parts PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(memlane_replay_parts PRIVATE MEMLANE_VERSION_TEXT="${PROJECT_VERSION}"
  MEMLANE_BUILD_TEXT="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, $<CONFIG>")
target_link_libraries(memlane_replay_parts PUBLIC memlane::memlane ZLIB::ZLIB Threads::Threads
                      ${CMAKE_DL_LIBS})

# The program, its modules and its tests share one folder, under every generator.
set(replay_folder ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY $<1:${replay_folder}>)

add_executable(memlane_replay main.cpp)
memlane_compile_options(memlane_replay)
target_link_libraries(memlane_replay PRIVATE memlane_replay_parts)

add_subdirectory(gpu)
if(MEMLANE_BUILD_TESTS)
  add_subdirectory(tests)
endif()
