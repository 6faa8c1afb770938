# The mutations themselves are run by hand, with mutate.py. This keeps their table true.
find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND AND NOT MEMLANE_SANITIZE)
  add_test(NAME guards_table COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py)
endif()
