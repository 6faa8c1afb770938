class OutOfMemory(MemoryError):
    requested_bytes: int
    live_bytes: int
    reserved_bytes: int
    free_bytes: int
    limit: int | None
    largest_request_bytes: int
    outside_bytes: int

class InvalidPointer(ValueError): ...
class DeviceUnavailable(RuntimeError): ...
class CaptureError(RuntimeError): ...

class DeviceError(RuntimeError):
    code: int

class Cancelled(RuntimeError):
    bytes_done: int
