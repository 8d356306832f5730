"""The structs of kernels/records.cuh, as numpy types. A test holds the two together."""

import enum

import numpy as np

OK = 0


class Kind(enum.IntEnum):
    """Which kernels an image goes through."""

    DEEP_PNG = 0
    PNG = 1
    PROGRESSIVE_JPEG = 2
    LARGE_JPEG = 3
    JPEG = 4
    WEBP = 5
    FRAME = 6


FILE = np.dtype([("device", "i8"), ("size", "i8")])

PNG_HEADER = np.dtype(
    [
        *((name, "i4") for name in ("depth", "colour_type", "is_interlaced")),
        *((name, "i4", 2) for name in ("palette", "transparency")),
        *((name, "i4") for name in ("first_data", "data_size")),
    ]
)

# Pairs are (x, y).
HEADER = np.dtype(
    [
        ("status", "i4"),
        ("kind", "i4"),
        ("size", "i4", 2),
        ("upright_size", "i4", 2),
        ("orientation", "i4"),
        ("png", PNG_HEADER),
        ("mcu_size", "i4", 2),
        ("mcus", "i4", 2),
        ("blocks_per_mcu", "i4"),
        ("mcus_per_interval", "i4"),
        ("intervals", "i4"),
        ("scan", "i4"),
        ("components", "i4"),
        ("component", "i4", (3, 7)),
    ]
)

STRETCH = np.dtype(
    [(name, "i4") for name in ("pixel_start", "pixel_count", "mcu_start", "mcu_count")]
)

# The working memory of a job, in the order of its pointers.
REGIONS = (
    "words",
    "interval_ends",
    "blocks",
    "scanlines",
    "decoded",
    "x_taps",
    "y_taps",
    "narrowed",
    "progress",
    "relay",
)

JOB = np.dtype(
    [
        ("stretches", STRETCH, 2),
        *((name, "i4") for name in ("left", "top", "width", "image")),
        ("regions", "i8", len(REGIONS)),
    ]
)
