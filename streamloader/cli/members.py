"""What a member's extension says that it holds, and whether the loader's decoders accept it."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from streamloader.fields import values
from streamloader.fields.array_column import ArrayColumn
from streamloader.fields.field import Array, Auto, Field, Image, Int, Json, Text, selector
from streamloader.fields.image.pillow_pool import ImageColumn, PillowPool, collect
from streamloader.runtime.machine import cores
from streamloader.samples.table import Faults, Samples

_IMAGES = "jpg jpeg jfif png webp bmp gif tif tiff ppm pgm pbm pnm jp2 avif"
_KINDS: dict[str, type[Field]] = {
    **dict.fromkeys(_IMAGES.split(), Image),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), Int),
    **dict.fromkeys(("txt", "text", "transcript"), Text),
    **dict.fromkeys(("json", "jsn"), Json),
    "npy": Array,
    **dict.fromkeys(("gz", "npz", "ten", "tb", "mp", "msg", "cbor"), Auto),
}


def kind_of(extension: str) -> type[Field] | None:
    """By the last part, as webdataset goes: `seg.png` is an image."""
    return _KINDS.get(extension.rpartition(".")[2].lower())


def is_image(extension: str) -> bool:
    return kind_of(extension) is Image


def _table(field: Field, url: str, members: Sequence[tuple[bytes, bytes]]) -> Samples:
    """(key, content) pairs, as decoders take them."""
    samples = Samples.blank((selector(field),), len(members))
    samples.key[:], samples.url[:] = [key for key, _ in members], url
    return samples.replaced(selector(field), {row: m[1] for row, m in enumerate(members)})


class Decoder:
    def __init__(self) -> None:
        self.decoded: set[str] = set()  # extensions
        self._pillow = PillowPool(cores())

    def faults(self, url: str, samples: Sequence[tuple[bytes, dict[str, bytes]]]) -> list[str]:
        """Blocks. Members of other kinds are passed over."""
        columns = defaultdict(list)
        for key, members in samples:
            for extension, content in members.items():
                columns[extension].append((key, content))
        found: list[str] = []
        for extension, column in columns.items():
            if kind := kind_of(extension):
                self.decoded.add(extension)
                # A field's extension cannot hold separators, and a member's can.
                faults = self._decode(kind, re.sub("[;,]", "_", extension), url, column)
                found += [str(faults[row]) for row in sorted(faults)]
        return found

    def close(self) -> None:
        self._pillow.close()

    def _decode(
        self, kind: type[Field], extension: str, url: str, column: list[tuple[bytes, bytes]]
    ) -> Faults:
        field = Image(extension, size=1, crop=None) if kind is Image else kind(extension)
        samples, rows = _table(field, url, column), np.arange(len(column))
        if isinstance(field, Image):
            images = ImageColumn(field, samples, samples.seed)
            return collect(self._pillow.start(images, rows))[1]
        if isinstance(field, Array):
            return ArrayColumn(extension, field, len(samples), None).fill(rows, samples)
        return values.parsed(extension, field, samples)[1]
