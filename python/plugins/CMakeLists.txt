memlane_add_python_module(_plugins NOMINSIZE cupy_allocator.cpp cupy_calls.cpp cupy_device.cpp
                          driver.cpp gpus.cpp module.cpp timing.cpp)
target_link_libraries(_plugins PRIVATE ${CMAKE_DL_LIBS})
