"""The structs of kernels/records.cuh, as numpy types. A test holds the two together."""

import numpy as np

MAX_STREAM_THREADS = 1024
PROGRESSIVE_THREADS = 512
OK = 0

FILE = np.dtype([("device", "i8"), ("size", "i8")])

# Pairs are (x, y).
HEADER = np.dtype(
    [
        ("status", "i4"),
        ("size", "i4", 2),
        ("upright_size", "i4", 2),
        ("orientation", "i4"),
        ("mcu_size", "i4", 2),
        ("mcus", "i4", 2),
        ("blocks_per_mcu", "i4"),
        ("mcus_per_interval", "i4"),
        ("intervals", "i4"),
        ("scan", "i4"),
        ("is_progressive", "i4"),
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
    "decoded",
    "x_taps",
    "y_taps",
    "narrowed",
    "progress",
)

JOB = np.dtype(
    [
        ("stretches", STRETCH, 2),
        *((name, "i4") for name in ("left", "top", "width", "image")),
        ("regions", "i8", len(REGIONS)),
    ]
)
