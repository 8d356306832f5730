"""Launches the kernels that resize, flip and normalise decoded pixels into a column."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from streamloader.gpu.device.stream_context import StreamContext
from streamloader.gpu.jpeg.decode import MAX_BLOCKS, PIXELS_PER_BLOCK, Jobs


@dataclass(frozen=True)
class Recipe:
    """What to make of each image."""

    framing: NDArray[Any]  # one record of FRAMING
    levels: NDArray[Any]  # [channel, 8-bit level] -> value; one channel means grey
    channels_last: bool
    turns: bool  # whether images are turned upright, as their metadata says


def launch_resize(context: StreamContext, jobs: Jobs, recipe: Recipe, levels: int) -> None:
    """Queues the work that writes each job's output. `levels` is the address of the recipe's."""
    framing = recipe.framing[0]
    context.launch("make_taps", (jobs.images, 2), 256, jobs.address, int(framing["radius"]))
    context.launch("resize_across", jobs.grid("narrowed", 4 * PIXELS_PER_BLOCK), 256, jobs.address)
    if pixels := int(framing["width"]) * int(framing["height"]):
        grid = jobs.images, min(pixels // PIXELS_PER_BLOCK + 1, MAX_BLOCKS)
    else:
        grid = jobs.grid("decoded", 4 * PIXELS_PER_BLOCK)
    form = recipe.levels.itemsize, len(recipe.levels), int(recipe.channels_last)
    context.launch("resize_down", grid, 256, jobs.address, levels, *form)
