"""The kernels' source, one stage a file."""

import re
from importlib import resources

JPEG_STAGES = (
    "header",
    "frame",
    "unstuff",
    "entropy",
    "scans",
    "progressive",
    "idct",
    "colour",
    "taps",
    "resize",
)
ARRAY_STAGES = ("pack",)
STAGES = JPEG_STAGES + ARRAY_STAGES

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_KERNEL = re.compile(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(")


def names(text: str) -> list[str]:
    """Of the kernels in some source."""
    return _KERNEL.findall(text)


def source(stages: tuple[str, ...] = STAGES) -> str:
    """The stages as one text, headers included: CuPy's compile cache looks at the text alone."""
    included: set[str] = set()

    def expand(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = resources.files(__name__).joinpath(name).read_text().replace("#pragma once", "")
        return _INCLUDE.sub(lambda line: expand(line[1]), text)

    return "\n".join(expand(f"{stage}.cu") for stage in stages)
