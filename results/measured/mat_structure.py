"""Checks the structure of a MAT file of version 5 to 7, as SciPy's reader trusts it and can crash the process."""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

_HEADER = 128
_MATRIX, _COMPRESSED = 14, 15
_NUMBERS_AND_TEXT = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_COMPLEX = 0x800
_CONTAINERS = {1: 3, 2: 5, 3: 6, 16: 3, 17: 4}
"""For cells, structs, objects, functions and opaque classes, the parts that come before their matrices."""
_SPARSE, _OPAQUE = 5, 17
_MAX_EMPTY = 1000
"""Elements that take no bytes, as in a struct array with no fields."""


def check_structure(path: Path) -> None:
    """Raise ValueError if the elements of the file do not fit together. Other versions pass."""
    from scipy.io.matlab import matfile_version

    with path.open("rb") as file:
        if matfile_version(file)[0] != 1:
            return
        file.seek(_HEADER - 2)
        order, data = "<" if file.read(2) == b"IM" else ">", memoryview(file.read())
    for kind, body in _elements(data, order):
        for each in _elements(memoryview(zlib.decompress(body)), order) if kind == _COMPRESSED else [(kind, body)]:
            _check_matrix(*each, order)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    position = 0
    while position + 8 <= len(data):
        kind, size = struct.unpack_from(order + "II", data, position)
        if kind >> 16:  # Up to four bytes share the tag.
            yield kind & 0xFFFF, data[position + 4 : position + 4 + min(kind >> 16, 4)]
            position += 8
        elif position + 8 + size > len(data):
            raise ValueError("an element runs past its end")
        else:
            yield kind, data[position + 8 : position + 8 + size]
            position += 8 + size + (0 if kind == _COMPRESSED else -size % 8)


def _check_matrix(kind: int, body: memoryview, order: str) -> None:
    if kind != _MATRIX:
        raise ValueError(f"an element of type {kind} stands where an array should")
    if not (parts := list(_elements(body, order))):
        return
    (flags,) = struct.unpack_from(order + "I", parts[0][1])
    category = flags & 0xFF
    plain = _CONTAINERS.get(category, (6 if category == _SPARSE else 4) + bool(flags & _COMPLEX))
    if len(parts[0][1]) != 8 or len(parts) < plain or any(each not in _NUMBERS_AND_TEXT for each, _ in parts[:plain]):
        raise ValueError("an array lacks some of its parts")
    if category != _OPAQUE:
        sizes = [size for (size,) in struct.iter_unpack(order + "I", parts[1][1])]
        # SciPy makes room for every element before it reads the first.
        if len(sizes) < 2 or (category != _SPARSE and math.prod(sizes) > max(len(body), _MAX_EMPTY)):
            raise ValueError("the dimensions of an array do not fit its contents")
    for part in parts[plain:]:
        _check_matrix(*part, order)
