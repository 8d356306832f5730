"""The structs of kernels/records.cuh, as numpy types. A test holds the two together."""

import enum

import numpy as np

STEP_VALUES = 8
FIRST_DRAW = 1024  # the random numbers of a seed before this one are its crop's
ERASE_ATTEMPTS = 10
NOISE_BITS = 12
MAX_KERNEL_SIZE = 255
MAX_THREADS = 1024
NO_FORK = -1


class Kind(enum.IntEnum):
    """What a step does. kernels/records.cuh tells of each one's values."""

    END = 0
    LINEAR = enum.auto()
    SHIFT = enum.auto()
    WARP = enum.auto()
    BRIGHTNESS = enum.auto()
    CONTRAST = enum.auto()
    SATURATION = enum.auto()
    HUE = enum.auto()
    SHARPNESS = enum.auto()
    BOX_BLUR = enum.auto()
    KERNEL_BLUR = enum.auto()
    SOLARIZE = enum.auto()
    SOLARIZE_ADD = enum.auto()
    POSTERIZE = enum.auto()
    AUTOCONTRAST = enum.auto()
    EQUALIZE = enum.auto()
    ERASE = enum.auto()


class Rounding(enum.IntEnum):
    """How a shift becomes whole pixels."""

    UNROUNDED = 0
    TRUNCATED = enum.auto()
    ROUNDED = enum.auto()


STEP = np.dtype([("kind", "i8"), ("values", "f8", STEP_VALUES)])

BRANCH = np.dtype([("until", "f8"), ("first", "i8"), ("count", "i8"), ("next", "i8")])
