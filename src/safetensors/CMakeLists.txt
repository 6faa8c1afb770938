# Loads and saves checkpoints. It is a library of its own because it needs nlohmann/json, if only
# to be built, and it uses memlane's as a program would.
if(NOT MEMLANE_JSON_INCLUDE_DIR)
  find_package(nlohmann_json 3.9 QUIET)
endif()
if(NOT MEMLANE_JSON_INCLUDE_DIR AND NOT nlohmann_json_FOUND)
  set(lack "nlohmann/json 3.9 or later is missing (nlohmann-json3-dev on Debian and Ubuntu)")
  if(MEMLANE_BUILD_PYTHON)
    message(FATAL_ERROR "memlane: the Python package cannot be built, since ${lack}")
  endif()
  message(STATUS "memlane: leaving out memlane::safetensors, since ${lack}")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(memlane_safetensors_objects OBJECT ${sources})
memlane_compile_options(memlane_safetensors_objects)
target_include_directories(memlane_safetensors_objects PUBLIC ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/src)
if(MEMLANE_JSON_INCLUDE_DIR)
  target_include_directories(memlane_safetensors_objects SYSTEM PRIVATE ${MEMLANE_JSON_INCLUDE_DIR})
else()
  target_link_libraries(memlane_safetensors_objects PRIVATE nlohmann_json::nlohmann_json)
endif()

# The wording of errors has no state, so this library has a copy of its own.
add_library(memlane_safetensors SHARED $<TARGET_OBJECTS:memlane_safetensors_objects>
            ../base/message.cpp)
add_library(memlane::safetensors ALIAS memlane_safetensors)
memlane_compile_options(memlane_safetensors)
target_include_directories(memlane_safetensors PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(memlane_safetensors PUBLIC memlane::memlane)
# Background threads run its code until the process ends.
target_link_options(memlane_safetensors PRIVATE LINKER:-z,nodelete)
set_target_properties(memlane_safetensors PROPERTIES EXPORT_NAME safetensors INSTALL_RPATH $ORIGIN
                      VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(memlane_safetensors memlane_safetensors_objects PROPERTIES
                      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON)
