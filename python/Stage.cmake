# Fills the package's folder, CMAKE_INSTALL_PREFIX, with the Python files in SOURCE and with what
# the build in BUILD installs: the library, its headers and the CMake package.
file(COPY ${SOURCE}/ DESTINATION ${CMAKE_INSTALL_PREFIX} PATTERN __pycache__ EXCLUDE)

unset(ENV{DESTDIR})
execute_process(COMMAND ${CMAKE_COMMAND} -DCMAKE_INSTALL_PREFIX=${CMAKE_INSTALL_PREFIX}
                        -DBUILD_TYPE=${BUILD_TYPE} -DCMAKE_INSTALL_LOCAL_ONLY=ON
                        -P ${BUILD}/cmake_install.cmake
                OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
