"""What `preview` and `bench` share: a loader's options, and a first look at the data."""

import contextlib
import enum
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer

from streamloader.fields.bytes import Bytes
from streamloader.fields.image.field import Image
from streamloader.loader.loader import Loader
from streamloader.sources.shards import finding
from streamloader.sources.shards.modes import spread
from streamloader.storage.stores import Stores

from . import reading
from .commands import Failure
from .members import is_image

_USUAL_IMAGES = ("jpg", "jpeg", "png", "webp")
_SEARCHED_SHARDS, _SEARCHED_PORTIONS = 16, 4


class Crop(enum.Enum):
    random_resized = "random_resized"
    random = "random"
    center = "center"
    stretch = "stretch"


ImageOption = Annotated[
    str | None, typer.Option("--image", help="The image's extension, such as 'jpg;png'.")
]
SizeOption = Annotated[int, typer.Option(help="The side of the output, in pixels.", min=1)]
CropOption = Annotated[Crop, typer.Option(help="As sl.Image's crop.")]
FlipOption = Annotated[float, typer.Option(help="The chance of a flip.", min=0, max=1)]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
IndexOption = Annotated[
    str | None, typer.Option(help="The folder of an index that is not beside the shards.")
]


async def first_extensions(stores: Stores, urls: Sequence[str]) -> list[str]:
    """The extensions of the first samples, the most common first."""
    faults: list[str] = []
    for shard in await finding.find(stores, urls):
        await stores.describe([shard])
        async with contextlib.aclosing(reading.streamed(shard, ahead=1)) as portions:
            async for portion in portions:
                faults += portion.faults
                if found := Counter(name for _, sample in portion.samples for name in sample):
                    return [name for name, _ in found.most_common()]
    raise Failure(f"No shard holds a sample. {' '.join(faults[:1])}".rstrip())


async def require_members(
    stores: Stores, urls: Sequence[str], options: Mapping[str, str | None], first: Sequence[str]
) -> None:
    """Raises if an option names a member that is neither among `first` nor in other shards."""
    present = dict.fromkeys(name.lower() for name in first)

    def unmet() -> list[str]:
        return [
            f"{option} {value}"
            for option, value in options.items()
            if value and present.keys().isdisjoint(Bytes(value).selector)
        ]

    if not unmet():
        return
    for shard in spread(await finding.find(stores, urls), _SEARCHED_SHARDS):
        await stores.describe([shard])
        async with contextlib.aclosing(reading.streamed(shard, ahead=1)) as portions:
            for _ in range(_SEARCHED_PORTIONS):
                if portion := await anext(portions, None):
                    present |= {n.lower(): None for _, sample in portion.samples for n in sample}
                if not unmet():
                    return
    raise Failure(
        f"{unmet()[0]} names no member of the first samples. They have "
        f"{', '.join(list(present)[:20])}: pass one of those."
    )


def image_extension(extensions: Sequence[str]) -> str | None:
    """The picture's extension, with alternatives, since later samples may be stored otherwise."""
    # A longer extension, such as seg.png, is seldom the main picture.
    found = sorted(filter(is_image, extensions), key=lambda name: "." in name)
    if not found or "." in found[0]:
        return found[0] if found else None
    ranked = dict.fromkeys([*_USUAL_IMAGES, *(name for name in found if "." not in name)])
    return ";".join(ranked)


def image_field(extension: str, size: int, crop: Crop, flip: float, **more: Any) -> Image:
    kind: Any = None if crop is Crop.stretch else crop.value
    return Image(extension, size=size, crop=kind, flip=flip, **more)


@contextlib.contextmanager
def opened(loader: Loader) -> Iterator[Loader]:
    with contextlib.closing(loader):
        try:
            loader.__enter__()
        except RuntimeError as error:  # the device cannot be had
            raise Failure(str(error)) from None
        yield loader
