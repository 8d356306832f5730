"""Tells, without a GPU, whether the kernels will take an image, from the header Pillow read.

A test holds it to the verdict of the kernels. It does not look for damage, at the metadata of a PNG
or WebP, at how rare WebPs are, or at the order of progressive scans and what lies between them.
"""

import struct
from typing import Any

from streamloader.fields.image.opening import open_image
from streamloader.gpu.webp.decode import MAX_MACROBLOCKS, MAX_WEBP_BYTES

_HUFFMAN_FRAMES = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2")
_HUFFMAN_TABLES, _START_OF_SCAN = b"\xff\xc4", b"\xff\xda"
_RESTART, _END_OF_IMAGE = b"\xff\xd0", b"\xff\xd9"
_MAX_BLOCKS_PER_MCU = 10
_MAX_SCANS, _MAX_PROGRESSIVE_BYTES = 16, 2**23
_FIRST_CHUNK, _MACROBLOCK_SIDE = 12, 16


def why_left_to_pillow(content: bytes) -> str | None:
    """None if the kernels will decode it."""
    try:
        picture: Any = open_image(content).picture
    except Exception:  # Pillow's readers raise errors of many types
        return "unreadable"
    if picture.format == "PNG":
        return "animated PNG" if "loop" in picture.info else None
    if picture.format == "WEBP":
        return _why_webp_is_left(picture, content)
    if picture.format not in ("JPEG", "MPO"):
        return str(picture.format)
    if picture.mode not in ("L", "RGB"):
        return f"{picture.mode} JPEG"
    count = picture.layers
    frame = struct.pack(">HBHHB", 8 + 3 * count, 8, picture.height, picture.width, count)
    if not any(marker + frame in content for marker in _HUFFMAN_FRAMES):
        return "arithmetic or lossless JPEG"
    if _HUFFMAN_TABLES not in content:
        return "JPEG without Huffman tables"
    if picture.info.get("progressive"):
        if len(content) > _MAX_PROGRESSIVE_BYTES:
            return "progressive JPEG over 8 MiB"
        # From the image's own frame on, since a thumbnail may come before it.
        scans = content[content.find(_HUFFMAN_FRAMES[-1] + frame) :].partition(_END_OF_IMAGE)[0]
        if scans.count(_START_OF_SCAN) > _MAX_SCANS:
            return "progressive JPEG in many scans"
        if _RESTART in scans.partition(_START_OF_SCAN)[2]:
            return "progressive JPEG with restart markers"
    elif _START_OF_SCAN + struct.pack(">HB", 6 + 2 * count, count) not in content:
        return "JPEG in several scans"
    if count == 3 and not _is_ycbcr(picture):
        return "RGB JPEG"
    if not _has_usual_sampling([(across, down) for _, across, down, _ in picture.layer]):
        return "JPEG with unusual subsampling"
    return None


def _why_webp_is_left(picture: Any, content: bytes) -> str | None:
    at = _FIRST_CHUNK
    while (name := content[at : at + 4]) in (b"VP8X", b"ICCP"):
        size = int.from_bytes(content[at + 4 : at + 8], "little")
        at += 8 + size + size % 2
    if name != b"VP8 ":
        return "lossless, transparent or animated WebP"
    across, down = (-(-side // _MACROBLOCK_SIDE) for side in picture.size)
    is_large = len(content) > MAX_WEBP_BYTES or across * down > MAX_MACROBLOCKS
    return "WebP over 512 KiB or 8 megapixels" if is_large else None


def _is_ycbcr(picture: Any) -> bool:
    if "jfif" in picture.info:
        return True
    if "adobe" in picture.info:
        return bool(picture.info.get("adobe_transform") == 1)
    return bytes(layer[0] for layer in picture.layer) != b"RGB"


def _has_usual_sampling(factors: list[tuple[int, int]]) -> bool:
    luma, *chroma = factors
    return (
        all(1 <= factor <= 2 for pair in factors for factor in pair)
        and len(set(chroma)) <= 1
        and all(across <= luma[0] and down <= luma[1] for across, down in chroma)
        and sum(across * down for across, down in factors) <= _MAX_BLOCKS_PER_MCU
    )
