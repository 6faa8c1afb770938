"""Lets CuPy's own memory and stream classes run without a GPU, by replacing its runtime calls."""

import ctypes
from ctypes import c_int, c_size_t, c_ssize_t, py_object

_kept = []


def _keep(value):
    """For good, since CuPy still makes these calls while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(py_object(value))
    _kept.append(value)
    return value


def replace_runtime(rig):
    """Call it before CuPy is imported, which is when its modules look these up."""
    from cupy_backends.cuda.api import runtime

    def allocate(size, *_):
        return ctypes.addressof(_keep(ctypes.create_string_buffer(size)))

    replacements = {
        "getDevice": (lambda: 0, c_int),
        "getDeviceCount": (lambda: 1, c_int),
        "setDevice": (lambda _: None, py_object, c_int),
        "memGetInfo": (lambda: (1 << 30, 1 << 30), py_object),
        "malloc": (allocate, c_ssize_t, c_size_t),
        "free": (lambda _: None, py_object, c_ssize_t),
        "streamCreateWithPriority": (rig.create_stream, c_ssize_t),
        "streamDestroy": (rig.destroy_stream, py_object, c_ssize_t),
        "streamIsCapturing": (lambda _: 0, c_int, c_ssize_t),
        "deviceSynchronize": (rig.synchronize, py_object),
    }
    for name, (function, *types) in replacements.items():
        setattr(runtime, name, function)
        callback = _keep(ctypes.PYFUNCTYPE(*types)(function))
        ctypes.pythonapi.PyCapsule_SetPointer(py_object(runtime.__pyx_capi__[name]), callback)
