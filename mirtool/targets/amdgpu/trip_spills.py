"""The spill counts of HSA's metadata and of Mesa's configuration section.

llc counts spills as it lowers them, and MIR has no place for the numbers. So they are copied from the output of a run
that did not stop. In an object they stand in a MessagePack note, where a larger number may take more bytes.
"""

from __future__ import annotations

import re
import struct

_COUNT = re.compile(rb"(?m)^    \.[sv]gpr_spill_count: +\d+$")
_PACKED_COUNT = re.compile(rb"\xb1\.[sv]gpr_spill_count(?:[\x00-\x7f]|\xcc.|\xcd..|\xce....)", re.S)
_MESA_COUNTS = re.compile(rb"\t\.long\t4\n\t\.long\t\d+\n\t\.long\t8\n\t\.long\t\d+\n")
_MESA_KEYS = (4, 8)  # the section is a list of keys and values, 32 bits each
_SECTION = struct.Struct("<IIQQQQIIQQ")
_NAME, _TYPE, _OFFSET, _SIZE, _ALIGNMENT = 0, 1, 4, 5, 8  # fields of a section's header
_NOTE, _NO_BITS = 7, 8
_METADATA = struct.pack("<I", 32) + b"AMDGPU\0\0"  # a note's type and owner, which follow its two sizes
_TABLE_OFFSET, _NAMES_INDEX, _FILE_HEADER_SIZE = 0x28, 0x3E, 0x40


def with_spill_counts(output: bytes, own: bytes) -> bytes:
    if not output.startswith(b"\x7fELF"):
        return _copied(_MESA_COUNTS, _copied(_COUNT, output, own), own)
    sections, own_sections = _sections(output), _sections(own)
    config, own_config = _mesa_config(output, sections), _mesa_config(own, own_sections)
    for at in range(0, len(config), 8):
        if struct.unpack_from("<I", config, at)[0] in _MESA_KEYS:
            config[at : at + 8] = own_config[at : at + 8]
    for (header, data), (_, own_data) in zip(_notes(sections), _notes(own_sections), strict=True):
        start = data.find(_METADATA) + len(_METADATA)
        if start >= len(_METADATA):
            size_at = start - len(_METADATA) - 4
            (size,) = struct.unpack_from("<I", data, size_at)
            packed = _copied(_PACKED_COUNT, bytes(data[start : start + size]), bytes(own_data))
            data[start : start + size + -size % 4] = packed + bytes(-len(packed) % 4)
            struct.pack_into("<I", data, size_at, len(packed))
            header[_SIZE] = len(data)
    return _laid_out(output[:_FILE_HEADER_SIZE], sections)


def _copied(count: re.Pattern[bytes], text: bytes, own: bytes) -> bytes:
    """Both list the kernels in the same order."""
    pieces = count.split(text)
    return b"".join(piece + found for piece, found in zip(pieces, [*count.findall(own), b""], strict=True))


def _sections(elf: bytes) -> list[tuple[list[int], bytearray]]:
    """llc writes the table of sections last."""
    (table,) = struct.unpack_from("<Q", elf, _TABLE_OFFSET)
    return [
        (
            header,
            bytearray(b"" if header[_TYPE] == _NO_BITS else elf[header[_OFFSET] : header[_OFFSET] + header[_SIZE]]),
        )
        for header in map(list, _SECTION.iter_unpack(elf[table:]))
    ]


def _mesa_config(elf: bytes, sections: list[tuple[list[int], bytearray]]) -> bytearray:
    names = sections[struct.unpack_from("<H", elf, _NAMES_INDEX)[0]][1]
    found = (data for header, data in sections if names.startswith(b".AMDGPU.config\0", header[_NAME]))
    return next(found, bytearray())


def _notes(sections: list[tuple[list[int], bytearray]]) -> list[tuple[list[int], bytearray]]:
    return [section for section in sections if section[0][_TYPE] == _NOTE]


def _laid_out(file_header: bytes, sections: list[tuple[list[int], bytearray]]) -> bytes:
    elf = bytearray(file_header)
    for header, data in sorted(sections[1:], key=lambda section: (section[0][_OFFSET], len(section[1]))):
        elf += bytes(-len(elf) % (header[_ALIGNMENT] or 1))
        header[_OFFSET] = len(elf)
        elf += data
    elf += bytes(-len(elf) % 8)
    struct.pack_into("<Q", elf, _TABLE_OFFSET, len(elf))
    return bytes(elf) + b"".join(_SECTION.pack(*header) for header, _ in sections)
