"""Checks of the sizes that a member states, for decoders that would believe them.

Each raises ValueError, or another error of the standard library, before memory is set aside.
"""

import io
import math
import struct

import numpy as np

from . import nesting

_TENBIN_HEAD, _TENBIN_ALIGNMENT = struct.Struct("=8xQ"), 64
_BYTES, _TEXT, _LIST, _MAP, _TAG = 2, 3, 4, 5, 6  # CBOR's major types
_UNTIL_BREAK, _BREAK = 31, 0xFF
_CUT = "it states more than it holds, so it is cut short or damaged"


def check_npy(content: bytes) -> None:
    """For the arrays that only numpy reads, such as those of strings."""
    stream, headers = io.BytesIO(content), np.lib.format
    is_first = headers.read_magic(stream) == (1, 0)
    read = headers.read_array_header_1_0 if is_first else headers.read_array_header_2_0
    shape, _, dtype = read(stream)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > len(content) - stream.tell():
        raise ValueError(_CUT)


def check_tenbin(content: bytes) -> None:
    """It is pairs of chunks. webdataset's decoder never ends if one has a negative length."""
    at = chunks = 0
    while at < len(content):
        (size,) = _TENBIN_HEAD.unpack_from(content, at)
        at, chunks = at + _TENBIN_HEAD.size + size, chunks + 1
        if at > len(content):
            raise ValueError(_CUT)
        at += -size % _TENBIN_ALIGNMENT
    if chunks % 2:
        raise ValueError(_CUT)


def check_cbor(content: bytes) -> None:
    """The decoder recurses in C, with no limit."""
    at = 0
    owed: list[float] = [1]  # the items still to come, in each container that is open
    while owed:
        if at >= len(content):
            raise ValueError(_CUT)
        first, at = content[at], at + 1
        major, count = divmod(first, 32)
        width = 1 << (count - 24) if 24 <= count < 28 else 0
        stated = int.from_bytes(content[at : at + width]) if width else count
        at += width
        owed[-1] = 0 if first == _BREAK and owed[-1] == math.inf else owed[-1] - 1
        if count == _UNTIL_BREAK and _BYTES <= major <= _MAP:
            owed.append(math.inf)
        elif major in (_BYTES, _TEXT):
            at += stated
        elif major in (_LIST, _MAP, _TAG):
            owed.append({_LIST: stated, _MAP: 2 * stated, _TAG: 1}[major])
        if len(owed) > nesting.MAX_DEPTH + 1:
            raise ValueError(nesting.TOO_DEEP)
        while owed and not owed[-1]:
            owed.pop()
    if at > len(content):
        raise ValueError(_CUT)
