file(GLOB sources CONFIGURE_DEPENDS *.cpp)
memlane_add_python_module(_trace ${sources})
target_link_libraries(_trace PRIVATE memlane_trace)
