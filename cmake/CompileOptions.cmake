# The language level, warnings and sanitizers of every target in this project.
function(memlane_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  set(flags -Wall -Wextra -Wpedantic -Wshadow)
  if(MEMLANE_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror)
  endif()
  if(MEMLANE_SANITIZE)
    list(APPEND flags -fsanitize=${MEMLANE_SANITIZE} -fno-sanitize-recover=all
         -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
    target_link_options(${target} PRIVATE -fsanitize=${MEMLANE_SANITIZE})
    if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
      # As g++ does by default. The tests' own `operator new` passes its calls on to the runtime's.
      execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-runtime-dir OUTPUT_VARIABLE runtimes
                      OUTPUT_STRIP_TRAILING_WHITESPACE)
      target_link_options(${target} PRIVATE -shared-libsan LINKER:-rpath,${runtimes})
    endif()
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  memlane_precompile_standard_headers(${target})
endfunction()

# Parsing these takes 40% of a typical file's time. Precompiling them pays from about eight files.
function(memlane_precompile_standard_headers target)
  get_target_property(sources ${target} SOURCES)
  list(LENGTH sources count)
  if(count LESS 8)
    return()
  endif()
  foreach(header algorithm array atomic chrono condition_variable deque filesystem functional map
          memory mutex optional span sstream stop_token string thread unordered_map vector)
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()
