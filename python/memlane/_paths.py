"""Where an extension finds the library, so that it shares this process's pools."""

from pathlib import Path

_PACKAGE = Path(__file__).absolute().parent


def get_include() -> str:
    """The folder to put on the include path, for `<memlane/memlane.hpp>`."""
    return str(_PACKAGE / "include")


def get_library_dir() -> str:
    """The folder that holds `libmemlane.so`."""
    return str(_PACKAGE / "lib")


def get_cmake_dir() -> str:
    """The value of `memlane_DIR` for `find_package(memlane)`."""
    return str(_PACKAGE / "lib" / "cmake" / "memlane")
