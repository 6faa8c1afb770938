# memlane_unity_build(TARGET [APART FILE...]) compiles the target's sources in each folder as one
# file. Most of a file's time goes to headers and templates that its neighbours use too, so this
# takes about half as long. A file stays apart if it sets a macro for its headers, or is named as
# APART because a private name of its own clashes with a neighbour's.
function(memlane_unity_build target)
  if(MEMLANE_LINT)
    return()  # clang-tidy wants a compile command for every file.
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" APART)
  get_target_property(root ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${root})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${root} OUTPUT_VARIABLE name)
    set(directives "")
    if(EXISTS ${source})
      file(STRINGS ${source} directives REGEX "^#(define|include)")
    endif()
    if(NOT directives MATCHES "#define.*#include" AND NOT name IN_LIST arg_APART)
      cmake_path(GET name PARENT_PATH folder)
      string(MAKE_C_IDENTIFIER "in_${folder}" group)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                  PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # g++ takes an included source for a header, and warns of the private types in it. It also loses
  # track of std::optional's flag when it inlines across files.
  target_compile_options(${target} PRIVATE
                         "$<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage;-Wno-maybe-uninitialized>")
endfunction()
