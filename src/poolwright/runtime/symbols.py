"""The symbols that an object file expects from elsewhere, which llvmlite cannot list."""

import struct
from collections.abc import Iterator

_ELF_SYMBOL_TABLE = 2
_MACH_O_SYMBOL_TABLE = 2
_MACH_O_TYPE_BITS = 0x0E
_COFF_MACHINES = b"\x64\x86", b"\x64\xaa"


def undefined_symbols(code: bytes) -> list[str]:
    """What a 64-bit ELF, Mach-O or COFF object imports."""
    if code.startswith(_COFF_MACHINES):
        return sorted(_coff_names(code))
    offsets = _elf_names(code) if code.startswith(b"\x7fELF") else _mach_o_names(code)
    names = (code[offset : code.index(0, offset)].decode() for offset in offsets)
    return sorted(filter(None, names))


def _elf_names(code: bytes) -> list[int]:
    table, count = struct.unpack_from("<40xQ12xH", code)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", code[table : table + 64 * count]))
    return [
        sections[strings][1] + name
        for kind, start, size, strings in sections
        if kind == _ELF_SYMBOL_TABLE
        for name, section in struct.iter_unpack("<I2xH16x", code[start : start + size])
        if section == 0
    ]


def _mach_o_names(code: bytes) -> list[int]:
    (commands,) = struct.unpack_from("<16xI", code)
    position = 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", code, position)
        if kind == _MACH_O_SYMBOL_TABLE:
            start, count, strings = struct.unpack_from("<8xIII", code, position)
            symbols = struct.iter_unpack("<IB11x", code[start : start + 16 * count])
            return [strings + name for name, bits in symbols if not bits & _MACH_O_TYPE_BITS]
        position += size
    return []


def _coff_names(code: bytes) -> Iterator[str]:
    position, count = struct.unpack_from("<8xII", code)
    strings = position + 18 * count
    while position < strings:
        name, section, extras = struct.unpack_from("<8s4xh3xB", code, position)
        if section == 0:
            if not name[0]:  # it is too long, and this is where it lies
                name = code[strings + int.from_bytes(name[4:], "little") :]
            yield name.partition(b"\0")[0].decode()
        position += 18 * (1 + extras)
