"""Runs the kernels over a batch of encoded images, on a card or on their build for the CPU.

All that is worked out for each image is left to the device, since the host would need the GIL.
"""

import numpy as np
from numpy.typing import NDArray

from streamloader.gpu.decode.files import Files
from streamloader.gpu.decode.records import JOB, OK, Kind
from streamloader.gpu.decode.rounds import put, rounds
from streamloader.gpu.device.stream_context import Ints, StreamContext
from streamloader.gpu.jpeg.decode import launch_jpeg
from streamloader.gpu.png.decode import launch_png
from streamloader.gpu.webp.decode import launch_webp

from .records import VIEW
from .resize import Recipe, Tables, launch_resize

# The kernels take WebPs if they are at least one file in so many. A few would hold up their batch
# for as long as thousands do, while Pillow sees to them alongside.
_WEBP_SHARE = 20


class ImageBatch:
    """Files on their way through the kernels. Making one reads their headers.

    `addresses` point into host memory, and are read only until the constructor returns.
    `seeds` has a row for each of the recipe's fields. `buckets` has each image's (width, height)
    in those that are bucketed.
    """

    def __init__(
        self,
        context: StreamContext,
        addresses: Ints,
        sizes: Ints,
        seeds: NDArray[np.uint64],
        recipe: Recipe,
        buckets: Ints | None = None,
    ) -> None:
        self._context, self._recipe, count = context, recipe, len(sizes)
        self._files = files = Files(context, addresses, sizes, recipe.turns)
        jobs = context.scratch("framed", count * JOB.itemsize)
        views = count * sum(shape.views for shape in recipe.shapes)
        self._views = context.scratch("views", views * VIEW.itemsize)
        self._framings = put(context, "framings", recipe.framings)
        own_sizes = 0 if buckets is None else put(context, "buckets", buckets)
        fields = self._framings, len(recipe.framings), put(context, "seeds", seeds), own_sizes
        tables = jobs, self._views, files.address, files.headers
        context.launch("frame", (count, 1), 1, *tables, *fields)
        self._jobs = context.download(jobs, count, JOB)
        headers = files.read_headers()
        # Which files the kernels can take, to judge by their headers.
        self.covered: NDArray[np.bool_] = headers["status"] == OK
        self._kinds = headers["kind"]
        self._leaves_webps = 0 < self._kinds.tolist().count(Kind.WEBP.value) < count / _WEBP_SHARE
        if self._leaves_webps:
            self.covered &= self._kinds != Kind.WEBP
        # Only where `covered`: rows of (width, height) once upright, and EXIF's orientations.
        self.image_sizes: Ints = headers["upright_size"].astype(np.int64)
        self.orientations: Ints = headers["orientation"].astype(np.int64)

    def start(self, outputs: Ints) -> None:
        """Queues the decoding of each covered image, to its address in each field's `outputs`."""
        context, recipe, files = self._context, self._recipe, self._files
        tables = Tables(files, self._views, self._framings, put(context, "outputs", outputs))
        for jobs in rounds(context, self._jobs, self._kinds, self.covered):
            launch_png(context, jobs, files, recipe.channels, recipe.background)
            launch_jpeg(context, jobs, files, recipe.channels)
            launch_webp(context, jobs, files, recipe.channels)
            launch_resize(context, jobs, recipe, tables)

    def finish(self) -> NDArray[np.bool_]:
        """Waits, and tells which images were decoded. The others' outputs hold nothing useful."""
        are_sound = self._files.are_sound()
        return are_sound & self.covered if self._leaves_webps else are_sound
