"""Files of raw tokens: bare, as Dolma and nanoGPT write them, or after a header that is known."""

import re
import struct
from typing import Any

import numpy as np

from .npy import BadArray, Header

_LLMC_BYTES = 1024
_LLMC = {struct.pack("<2i", 20240520, 1): "<u2", struct.pack("<2i", 20240801, 7): "<u4"}
_LLMC_MAGICS = 20240520, 20240522, 20240801
_LITGPT, _LITGPT_BYTES = b"LITPKDS" + struct.pack("<Q", 1), 24
_LITGPT_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}

_NO_TOKENS = {
    rb"version https://git-lfs": "a Git LFS pointer. Run git lfs pull",
    rb"MMIDIDX\0": "Megatron's index of the tokens. Name only the .bin files",
    rb".{10,12}\{'descr':": "npy with a damaged header. Copy it again",
    b"|".join(re.escape(struct.pack("<i", magic)) for magic in _LLMC_MAGICS): (
        "in another of llm.c's formats"
    ),
}
# Tokens of one byte may well be these.
_NO_WIDE_TOKENS = {
    rb"(?i)\s*<(!doctype html|html|\?xml)": "a web page, probably an error. Fetch it again",
    rb"PK\x03\x04": "a zip archive, such as numpy.savez and torch.save write. Use numpy.save",
    rb"\x1f\x8b\x08[\x00\x08]|\x28\xb5\x2f\xfd|\xfd7zXZ\x00": "compressed. Unpack it",
    rb'(?=.*[a-z]{3}[ ",\n])[\t\n\r -~]{16,}\Z': "text. Name only the files of tokens",
}


def known_header(start: bytes) -> Header | None:
    """What the header of llm.c, modded-nanoGPT or Lit-GPT says, if `start` is one."""
    if start[:8] in _LLMC:
        count = int.from_bytes(start[8:12], "little")
        return Header(np.dtype(_LLMC[start[:8]]), (count,), size=_LLMC_BYTES)
    if start.startswith(_LITGPT) and (kind := _LITGPT_TYPES.get(int.from_bytes(start[15:16]))):
        count = int.from_bytes(start[16:24], "little")
        return Header(np.dtype(kind), (count,), size=_LITGPT_BYTES)
    return None


def bare(start: bytes, size: int, dtype: np.dtype[Any], offset: int | None) -> Header:
    """The tokens of a file with no known header. Without an `offset`, it may be something else."""
    if offset is None:
        for pattern, what in (_NO_TOKENS | (_NO_WIDE_TOKENS if dtype.itemsize > 1 else {})).items():
            if re.match(pattern, start, re.DOTALL):
                raise BadArray(f"is {what}. If it does hold tokens, say where with offset=")
    elif offset > size:
        raise BadArray(f"has {size:,} bytes, and offset= is {offset:,}. Correct that")
    return Header(dtype, ((size - (offset or 0)) // dtype.itemsize,), size=offset or 0)
