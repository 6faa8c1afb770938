"""`torch.save`.

PyTorch's writer makes the archive, with a gap for each storage that is on a GPU. The gaps are
filled before it writes the directory, without which no reader accepts the file.
"""

import fcntl
import functools
import io
import os
from collections import defaultdict
from types import ModuleType
from typing import Any

import torch

from memlane import _core
from memlane.torch._checkpoints import link, zip_records
from memlane.torch._checkpoints.callers import is_called_by, variables_of_caller
from memlane.torch._checkpoints.files import (
    File,
    may_hold_record_lock,
    open_regular,
    takes_writes_in_any_order,
)


class _LeftOnDevice:
    """Looks to `_save` like a storage on the host, so that it makes no copy."""

    device = torch.device("cpu")

    def __init__(self, storage: torch.UntypedStorage, found: link.Link) -> None:
        self.storage, self.link = storage, found

    def nbytes(self) -> int:
        return self.storage.nbytes()


class _Writer:
    """Stands in for a `PyTorchFileWriter`, and for the context manager that finishes it."""

    def __init__(self, library: ModuleType, opener: Any, file: File) -> None:
        self._library, self._opener, self._file = library, opener, file
        self._alignment = library._get_storage_alignment()
        self._computes_crc = library.get_crc32_options()
        self._cursor = 0
        self._gaps: dict[int, _LeftOnDevice] = {}

    def __enter__(self) -> Any:
        self._real = self._opener.__enter__()
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def _leave_on_devices(self, storages: dict[str, Any]) -> None:
        plain = {key: each for key, each in storages.items() if type(each) is torch.UntypedStorage}
        links = {
            device: link.link_to(device) for device in {each.device for each in plain.values()}
        }
        if any(links.values()) and takes_writes_in_any_order(self._file.descriptor):
            for key, storage in plain.items():
                if (found := links[storage.device]) and storage.nbytes():
                    storages[key] = _LeftOnDevice(storage, found)

    def write_record(self, name: str, data: Any, nbytes: int) -> None:
        # The first record, which comes when the pickling has found every storage.
        if name == "data.pkl" and not self._library._serialization_tls.skip_data:
            caller = variables_of_caller(self._library, "_save")
            self._leave_on_devices(caller.get("serialized_storages", {}))
        offset, self._cursor = zip_records.place_record(
            self._cursor, f"{self._real.archive_name()}/{name}", nbytes, self._alignment
        )
        if type(data) is _LeftOnDevice:
            self._gaps[offset] = data
            self._real.write_record_metadata(name, nbytes)
        else:
            self._real.write_record(name, data, nbytes)

    def _fill_gaps(self) -> dict[int, int]:
        """Gives the checksum of each, by its offset."""
        ranges = defaultdict(list)
        for offset, gap in self._gaps.items():
            place = (self._file.descriptor, offset, gap.storage.data_ptr(), gap.nbytes())
            ranges[gap.link].append(place)
        checksums = dict.fromkeys(self._gaps, 0)
        for found, its_ranges in ranges.items():
            try:
                sums = found.write(its_ranges, crc32=self._computes_crc)
            except OSError as error:
                raise RuntimeError(f"PytorchStreamWriter failed writing file: {error}") from error
            checksums.update(
                zip((offset for _, offset, *_ in its_ranges), sums or (), strict=False)
            )
        return checksums

    def __exit__(self, *exception: object) -> None:
        if not self._gaps:
            self._opener.__exit__(*exception)
            return
        is_whole = False
        try:
            try:
                checksums = self._fill_gaps() if exception[0] is None else None
            finally:
                self._opener.__exit__(*exception)
            if checksums is not None:
                zip_records.set_checksums(self._file.descriptor, checksums, self._computes_crc)
                is_whole = True
        finally:
            if not is_whole:  # Or it would load, with zeros in the gaps.
                os.ftruncate(self._file.descriptor, min(self._gaps))
            self._gaps.clear()


def _reopen(target: Any) -> File | None:
    """The file that the writer has, if it is a regular one that the archive starts."""
    if isinstance(target, str):
        return open_regular(target, os.O_RDWR)
    raw = target.raw if type(target) is io.BufferedWriter else target
    if type(raw) is not io.FileIO or raw.closed or not raw.writable():
        return None
    if may_hold_record_lock(raw.fileno()):
        return None
    file = open_regular(f"/proc/self/fd/{raw.fileno()}", os.O_RDWR)
    if file is None or target.tell() or os.fstat(file.descriptor).st_size:
        return None
    return None if fcntl.fcntl(raw, fcntl.F_GETFL) & os.O_APPEND else file


def hook(library: ModuleType) -> None:
    if not _core._has_crc32():
        return
    open_writer = library._open_zipfile_writer

    @functools.wraps(open_writer)
    def _open_zipfile_writer(name_or_buffer: Any) -> Any:
        opener = open_writer(name_or_buffer)
        file = _reopen(name_or_buffer) if is_called_by(library, "save") else None
        return _Writer(library, opener, file) if file else opener

    vars(library)["_open_zipfile_writer"] = _open_zipfile_writer
