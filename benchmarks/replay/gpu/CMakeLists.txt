# The parts that need CUDA or a peer. Each is a module that the program loads from beside itself;
# one that cannot be built leaves a note there, which the program prints as the reason.
set(MEMLANE_PEERS_PATH "" CACHE STRING "Further folders that hold the torch and librmm packages")
option(MEMLANE_BENCHMARK_PEERS "Look for PyTorch and RMM, to compare with them" ON)

function(add_replay_module name source)
  set(target memlane_replay_${name})
  add_library(${target} MODULE ${source})
  set_target_properties(${target} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY $<1:${replay_folder}>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/benchmarks)
  if(source MATCHES "\\.cpp$")
    memlane_compile_options(${target})
    target_link_libraries(${target} PRIVATE memlane::memlane ${ARGN})
  endif()
  add_dependencies(memlane_replay ${target})
  file(REMOVE ${replay_folder}/${target}.missing)
endfunction()

function(skip_replay_module name reason)
  file(WRITE ${replay_folder}/memlane_replay_${name}.missing "${reason}\n")
  message(STATUS "memlane: benchmarks without ${name} (${reason})")
endfunction()

# Sets `result` to the first package folder that holds `file`. Nothing is cached, so that a peer
# installed later is found by the next configure.
function(find_peer result file)
  foreach(folder IN LISTS peer_folders)
    if(EXISTS ${folder}/${file})
      set(${result} ${folder} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

if(NOT MEMLANE_HAS_CUDA)
  foreach(name IN ITEMS tags cuda_async torch rmm)
    skip_replay_module(${name} "there was no CUDA toolkit")
  endforeach()
  return()
endif()

include(CheckLanguage)
if(NOT DEFINED ENV{CUDACXX} AND CUDAToolkit_NVCC_EXECUTABLE)
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75 90-real)
  endif()
  enable_language(CUDA)
  add_replay_module(tags tags.cu)
  set_target_properties(memlane_replay_tags PROPERTIES CUDA_STANDARD 17)
else()
  skip_replay_module(tags "there was no working nvcc")
endif()

if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.2 AND TARGET CUDA::cudart_static)
  add_replay_module(cuda_async cuda_async.cpp CUDA::cudart_static)
else()
  skip_replay_module(cuda_async "it needs the runtime of CUDA 12.2 or later")
endif()

set(peer_folders "")
set(advice "MEMLANE_BENCHMARK_PEERS is off")
if(MEMLANE_BENCHMARK_PEERS)
  set(advice "run benchmarks/install_peers.sh, then configure again")
  execute_process(COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                  OUTPUT_VARIABLE python_folders ERROR_QUIET)
  set(peer_folders ${MEMLANE_PEERS_PATH} ${PROJECT_SOURCE_DIR}/.cache/peers ${python_folders})
endif()

# This header came with PyTorch 2.10, so it also rules out releases with another interface.
find_peer(torch torch/include/torch/headeronly/version.h)
if(torch AND EXISTS ${torch}/torch/lib/libc10_cuda.so AND TARGET CUDA::cudart)
  add_replay_module(torch torch.cpp ${torch}/torch/lib/libc10_cuda.so ${torch}/torch/lib/libc10.so
                    CUDA::cudart)
  target_include_directories(memlane_replay_torch SYSTEM PRIVATE ${torch}/torch/include)
else()
  skip_replay_module(torch "no recent PyTorch for CUDA was found: ${advice}")
endif()

# This header came with the CCCL-style resources, which are the ones that rmm.cpp uses.
find_peer(rmm librmm/include/rmm/mr/detail/pool_memory_resource_impl.hpp)
find_peer(logger rapids_logger/lib64/librapids_logger.so)
if(rmm AND logger AND TARGET CUDA::cudart_static)
  add_replay_module(rmm rmm.cpp ${logger}/rapids_logger/lib64/librapids_logger.so
                    ${rmm}/librmm/lib64/librmm.so CUDA::cudart_static)
  target_include_directories(memlane_replay_rmm SYSTEM BEFORE PRIVATE ${rmm}/librmm/include
                             ${rmm}/librmm/include/rapids ${logger}/rapids_logger/include)
else()
  skip_replay_module(rmm "no recent librmm was found: ${advice}")
endif()
