add_executable(memlane_tour tour.cpp)
memlane_compile_options(memlane_tour)
target_link_libraries(memlane_tour PRIVATE memlane::memlane)

if(MEMLANE_BUILD_TESTS)
  add_test(NAME tour COMMAND memlane_tour)
endif()
