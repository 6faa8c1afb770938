# cmake -DNVCC=... -DINCLUDE=... -P CompileKernels.cmake
# Compiles the examples for each architecture that nvcc knows. Fails if one uses local memory, or on
# sm_90 more registers than its twin.
cmake_minimum_required(VERSION 3.22)

# Sets `result` to the registers of a kernel in ptxas's report.
function(read_registers result report example kernel sm)
  set(name "_ZN[0-9]+${example}[0-9]+${kernel}E[A-Za-z0-9_]*")
  if(NOT report MATCHES "properties for ${name}\n *([0-9]+) bytes stack[^\n]*\n[^\n]*Used ([0-9]+)")
    message(FATAL_ERROR "sm_${sm}: ptxas did not report on ${example}::${kernel}:\n${report}")
  endif()
  if(NOT CMAKE_MATCH_1 EQUAL 0)
    message(SEND_ERROR "sm_${sm}: ${example}::${kernel} has ${CMAKE_MATCH_1} bytes of local memory")
  endif()
  set(${result} ${CMAKE_MATCH_2} PARENT_SCOPE)
endfunction()

execute_process(COMMAND ${NVCC} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
set(examples transpose)
foreach(sm 75 80 86 89 90 100 120)
  if(sm EQUAL 80)
    list(APPEND examples matrix_product)
  elseif(sm EQUAL 90)
    list(APPEND examples matrix_vector)
  endif()
  if(NOT known MATCHES "sm_${sm}(\n|$)")
    message(STATUS "sm_${sm}: not known to this toolkit")
    continue()
  endif()
  execute_process(COMMAND ${NVCC} ${CMAKE_CURRENT_LIST_DIR}/kernels.cu -std=c++17 -I${INCLUDE}
                          -cubin -arch=sm_${sm} -Xptxas=-v -o kernels.cubin
                  RESULT_VARIABLE status OUTPUT_VARIABLE report ERROR_VARIABLE report)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "sm_${sm}: the examples do not compile:\n${report}")
  endif()
  foreach(example IN LISTS examples)
    read_registers(planned "${report}" ${example} planned ${sm})
    read_registers(by_hand "${report}" ${example} by_hand ${sm})
    message(STATUS "sm_${sm}: ${example} uses ${planned} registers, and by hand ${by_hand}")
    if(sm EQUAL 90 AND planned GREATER by_hand)
      message(SEND_ERROR "sm_${sm}: ${example} uses more registers than its twin")
    endif()
  endforeach()
endforeach()
