"""Where the records of PyTorch's zip archives lie, and the checksums that describe them."""

import os
import struct
import zipfile
import zlib
from collections.abc import Mapping

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # A signature, and the lengths of two fields after it.
_LOCAL_SIGNATURE = b"PK\x03\x04"
_DESCRIPTOR_SIGNATURE = b"PK\x07\x08"
_CENTRAL_HEADER = struct.Struct("<28xHHH12x")  # The lengths of three fields after it.
_CRC_IN_CENTRAL_HEADER = 16
_ENCRYPTED_OR_PATCHED = 0x01 | 0x20 | 0x40
_NEEDS_ZIP64 = 0xFFFFFFFF
_ID_RECORD = "/.data/serialization_id"
_ID_DIGITS = 20  # For a hash of the names, and as many for one of the checksums.


def is_stored(entry: zipfile.ZipInfo) -> bool:
    return (
        entry.compress_type == zipfile.ZIP_STORED
        and entry.compress_size == entry.file_size
        and not entry.flag_bits & _ENCRYPTED_OR_PATCHED
    )


def find_data(descriptor: int, entry: zipfile.ZipInfo) -> int:
    header = os.pread(descriptor, _LOCAL_HEADER.size, entry.header_offset)
    if len(header) != _LOCAL_HEADER.size or not header.startswith(_LOCAL_SIGNATURE):
        raise ValueError(f"{entry.filename} has no header at {entry.header_offset}")
    return entry.header_offset + _LOCAL_HEADER.size + int(sum(_LOCAL_HEADER.unpack(header)[1:]))


def place_record(cursor: int, name: str, nbytes: int, alignment: int) -> tuple[int, int]:
    """Where PyTorch's writer, at `cursor`, puts a record's bytes; and its cursor after that."""
    wide_fields = 2 * (nbytes >= _NEEDS_ZIP64) + (cursor >= _NEEDS_ZIP64)
    zip64_field = 4 + 8 * wide_fields if wide_fields else 0
    padding_field = 4
    offset = cursor + _LOCAL_HEADER.size + len(name.encode()) + zip64_field + padding_field
    offset += -offset % alignment
    descriptor = 0 if nbytes == 0 else 24 if wide_fields else 16
    return offset, offset + nbytes + descriptor


def _combine(seed: int, crc: int) -> int:
    """`c10::hash_combine`."""
    return (seed ^ (crc + 0x9E3779B9 + (seed << 6) + (seed >> 2))) % 2**64


def set_checksums(descriptor: int, checksums: Mapping[int, int], computes_crc: bool) -> None:
    """Gives a finished archive the checksums of the records that its writer never saw.

    `checksums` has them by the offsets of their bytes. The archive's id is made from them too.
    """
    with open(descriptor, "rb", closefd=False) as file, zipfile.ZipFile(file) as archive:
        entries, directory_offset = archive.infolist(), archive.start_dir
        file.seek(directory_offset)
        directory = bytearray(file.read())
    unplaced = dict(checksums)
    seed = place = 0
    for entry in entries:
        offset = find_data(descriptor, entry)
        crc = unplaced.pop(offset, entry.CRC) if entry.file_size else entry.CRC
        if entry.filename.endswith(_ID_RECORD):
            text = os.pread(descriptor, _ID_DIGITS, offset) + f"{seed:0{_ID_DIGITS}}".encode()
            os.pwrite(descriptor, text, offset)
            crc = zlib.crc32(text) if computes_crc else 0
        if crc != entry.CRC:
            after_signature = offset + entry.file_size + len(_DESCRIPTOR_SIGNATURE)
            os.pwrite(descriptor, struct.pack("<I", crc), after_signature)
            struct.pack_into("<I", directory, place + _CRC_IN_CENTRAL_HEADER, crc)
        # The writer takes whatever starts like a data descriptor for one.
        start = os.pread(descriptor, 8, offset) if entry.file_size >= 8 else b""
        if start.startswith(_DESCRIPTOR_SIGNATURE):
            seed = _combine(seed, int.from_bytes(start[4:], "little"))
        if entry.file_size:
            seed = _combine(seed, crc)
        place += _CENTRAL_HEADER.size + sum(_CENTRAL_HEADER.unpack_from(directory, place))
    if unplaced:
        raise ValueError(f"no record starts at {min(unplaced)}")
    with open(descriptor, "wb", closefd=False) as output:
        output.seek(directory_offset)
        output.write(directory)
