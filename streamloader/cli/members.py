"""What a member's extension says that it holds, and whether the loader's decoders accept it."""

import re
from collections import defaultdict
from collections.abc import Sequence

from streamloader.devices.cpu import CpuDevice
from streamloader.fields.array import Array
from streamloader.fields.auto import PICKLED, Auto
from streamloader.fields.column import BatchSlots
from streamloader.fields.field import Field
from streamloader.fields.image.field import Image
from streamloader.fields.integer import Int
from streamloader.fields.json import Json
from streamloader.fields.text import Text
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
    """The kind of field that reads it, by its last part: `seg.png` is an image."""
    return _KINDS.get(extension.rpartition(".")[2].lower())


def is_image(extension: str) -> bool:
    return kind_of(extension) is Image


def is_decoded(extension: str) -> bool:
    """Whether `Decoder` looks at all that such a member holds. Some it can only unpack."""
    if not extension.lower().endswith("gz"):
        return kind_of(extension) is not None
    return _unpacked(extension) != "gz" and kind_of(_unpacked(extension)) not in (None, Image)


def _unpacked(extension: str) -> str:
    """The last part of an extension, but for any `.gz`."""
    return extension.lower().removesuffix(".gz").rpartition(".")[2]


def _table(field: Field, url: str, members: Sequence[tuple[bytes, bytes]]) -> Samples:
    """(key, content) pairs, as decoders take them."""
    samples = Samples.blank((field.selector,), len(members))
    samples.key[:], samples.url[:] = [key for key, _ in members], url
    return samples.replaced(field.selector, {row: m[1] for row, m in enumerate(members)})


class Decoder:
    """Tries members with the fields that their extensions suggest."""

    def __init__(self) -> None:
        self._device = CpuDevice("numpy", cores())

    def faults(self, url: str, samples: Sequence[tuple[bytes, dict[str, bytes]]]) -> list[str]:
        """Why members cannot be decoded. It blocks, and passes over members of other kinds."""
        columns = defaultdict(list)
        for key, members in samples:
            for extension, content in members.items():
                columns[extension].append((key, content))
        found: list[str] = []
        for extension, column in columns.items():
            if (kind := kind_of(extension)) and _unpacked(extension) not in PICKLED:
                # A field's extension cannot hold separators, and a member's can.
                faults = self._decode(kind, re.sub("[;,]", "_", extension), url, column)
                found += [str(faults[row]) for row in sorted(faults)]
        return found

    def close(self) -> None:
        self._device.abandon()

    def _decode(
        self, kind: type[Field], extension: str, url: str, column: list[tuple[bytes, bytes]]
    ) -> Faults:
        field = Image(extension, size=1, crop=None) if kind is Image else kind(extension)
        batch = BatchSlots(0, 0, len(column), len(column))
        builder = field.builder(extension, self._device, [batch], {})
        return builder.fill(batch.rows, _table(field, url, column))
