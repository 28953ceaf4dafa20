"""Lets Polars start its threads again in a woken checkpoint, where its queries would wait for ever.

Polars cannot pause its pools. It makes each on first use, and keeps it in a static variable. Giving those
variables the values that they have in the library's file makes it start new pools, and leaves its data alone.
"""

import ctypes
import mmap
import struct
import sys

# The ends of the variables' mangled names. Any release must have the first three.
_POOLS = (b"7runtime11THREAD_POOL", b"polars_async5ASYNC", b"8executor16GLOBAL_SCHEDULER")
_OTHERS = (b"4mmap10UNMAP_POOL", b"13SPILL_CLEANER", b"9SPILL_DIR", b"11parking_lot9HASHTABLE")

# ELF's section header, symbol and relocation, for 64 bits.
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<4xI8xQQQI20x", "<IBxHQQ", "<Q8xQ"))
_SYMBOL_TABLE, _RELOCATION_TABLE, _ZEROS = 2, 4, 8
_OBJECT = 1


def forget_threads() -> bool:
    """Reset Polars' pools if it is loaded. Return False, and change nothing, if its build is unknown."""
    if not (path := getattr(sys.modules.get("polars._plr"), "__file__", None)):
        return True
    # A handle points to the loader's record of the library, which begins with its address.
    base = ctypes.c_size_t.from_address(ctypes.CDLL(path)._handle).value  # noqa: SLF001 (documented)
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
        values = _initial_values(library, base)
    for address, value in values.items():
        ctypes.memmove(base + address, bytes(value), len(value))
    return bool(values)


def _initial_values(library: mmap.mmap, base: int) -> dict[int, bytearray]:
    """Return each variable's bytes as the loader leaves them, by its address in the library."""
    start, count = struct.unpack_from("<Q12xH", library, 40)
    sections = list(_SECTION.iter_unpack(library[start : start + count * _SECTION.size]))
    values, found = {}, set()
    for kind, _, offset, size, link in sections:
        if kind != _SYMBOL_TABLE:
            continue
        for name_at, flags, index, address, length in _SYMBOL.iter_unpack(library[offset : offset + size]):
            if flags & 0xF != _OBJECT:
                continue
            name_at += sections[link][2]
            name = library[name_at : library.find(b"\0", name_at)]
            if name.endswith(_POOLS + _OTHERS):
                found |= set(filter(name.endswith, _POOLS))
                home, home_address, home_offset, *_ = sections[index]
                at = address - home_address + home_offset
                values[address] = bytearray(length if home == _ZEROS else library[at : at + length])
    if len(found) < len(_POOLS):
        return {}
    owners = {start + at: start for start, value in values.items() for at in range(len(value))}
    for kind, _, offset, size, _ in sections:
        if kind == _RELOCATION_TABLE:
            for address, target in _RELOCATION.iter_unpack(library[offset : offset + size]):
                if address in owners:
                    struct.pack_into("<Q", values[owners[address]], address - owners[address], base + target)
    return values
