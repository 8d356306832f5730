"""`streamloader preview`."""

import asyncio
import contextlib
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import typer
from numpy.typing import NDArray

from streamloader.augment import Operation, RandAugment
from streamloader.fields.bytes import Bytes
from streamloader.fields.field import Field
from streamloader.fields.image.field import Image
from streamloader.fields.image.mask import Mask
from streamloader.fields.integer import Int
from streamloader.fields.text import Text
from streamloader.formats import nesting
from streamloader.loader.json_form.reading import operations
from streamloader.loader.loader import Loader
from streamloader.runtime.printable import printable
from streamloader.runtime.quantities import counted
from streamloader.sources.index import sidecars
from streamloader.sources.shards import finding
from streamloader.sources.shards.dataset import shards
from streamloader.storage.files import read_all
from streamloader.storage.settings import Storage
from streamloader.storage.stores import Stores
from streamloader.storage.urls import expand, located

from . import trial
from .commands import Failure, Urls
from .members import kind_of
from .pack.writer import CLASSES
from .terminal import say

_GAP, _LINE, _FONT_SIZE = 6, 16, 12
_MEAN, _STD = 0.5, 0.25  # for Erase, whose values are normalised ones
_WINDOW_PER_TILE = 32  # the usual window would fetch a gigabyte


def preview(
    storage: Storage,
    urls: Urls,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path(
        "preview.png"
    ),
    count: Annotated[int, typer.Option(help="Samples to show.", min=1, max=1024)] = 24,
    image: trial.ImageOption = None,
    label: Annotated[str | None, typer.Option(help="The label's or caption's extension.")] = None,
    mask: Annotated[str | None, typer.Option(help="A mask's extension, to tint by.")] = None,
    size: trial.SizeOption = 224,
    crop: trial.CropOption = trial.Crop.random_resized,
    flip: trial.FlipOption = 0.5,
    augment: Annotated[
        str | None,
        typer.Option(help='timm\'s "rand-m9-mstd0.5", or a JSON list of operations.'),
    ] = None,
    shuffle: Annotated[bool, typer.Option(help="Otherwise, the first samples.")] = True,
    seed: Annotated[int, typer.Option(help="For the order and the crops.")] = 0,
    device: trial.DeviceOption = "auto",
    index: trial.IndexOption = None,
) -> None:
    """Draw a contact sheet of augmented samples, with their labels and keys."""
    if PIL.Image.registered_extensions().get(output.suffix.lower()) not in PIL.Image.SAVE:
        raise Failure(f"--output {output} names no format of picture. End it in .png or .jpg.")
    target = located(output)
    options = {"--image": image, "--label": label, "--mask": mask}
    extensions, classes = asyncio.run(_look(storage, list(expand(urls)), options))
    if not (image := image or trial.image_extension(extensions)):
        raise Failure(f"The samples have {', '.join(extensions[:20])}, and no image. Pass --image.")
    field = trial.image_field(image, size, crop, flip, layout="NHWC")
    fields: dict[str, Field] = {"image": _augmented(field, augment) if augment else field}
    labels = [name for kind in (Int, Text) for name in extensions if kind_of(name) is kind]
    if label or labels:
        fields["label"] = Bytes(label) if label else Bytes(labels[0], default=b"")
    if mask:
        fields["mask"] = Mask(mask, fill=0)
    loader = Loader(
        shards(urls, index=index),
        fields=fields,
        batch_size=count,
        shuffle=shuffle,
        shuffle_window=count * _WINDOW_PER_TILE if shuffle else None,
        seed=seed,
        rank=0,
        world_size=1,
        device=device,
        output="numpy",
        on_error="skip",
        prefetch=1,
        storage=storage,
    )
    with trial.opened(loader):
        batch = next(iter(loader))

    rows = np.flatnonzero(batch["__valid__"]).tolist()
    tiles = batch["image"]
    if augment:
        tiles = np.rint((tiles * _STD + _MEAN) * 255).clip(0, 255).astype(np.uint8)
    tiles = _tinted(tiles, batch["mask"]) if mask else tiles
    words = [_caption(content, classes) for content in batch.get("label", [b""] * count)]
    captions = [(words[row], batch["__key__"][row]) for row in rows]
    try:
        contact_sheet(tiles[rows], captions).save(target)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise Failure(f"{output} cannot be written: {why}. Choose another --output.") from None
    say(f"Wrote {output}: {counted(len(rows), 'sample')}.")


def contact_sheet(tiles: NDArray[np.uint8], captions: Sequence[tuple[str, str]]) -> PIL.Image.Image:
    """Square tiles, each over its label and its key."""
    side, across = tiles.shape[1], math.ceil(math.sqrt(len(tiles) * 1.5))
    width, height = side + _GAP, side + 2 * _LINE + _GAP
    size = min(across, len(tiles)) * width + _GAP, -(-len(tiles) // across) * height + _GAP
    sheet = PIL.Image.new("RGB", size, "white")
    draw, font = PIL.ImageDraw.Draw(sheet), PIL.ImageFont.load_default(_FONT_SIZE)
    for number, (tile, lines) in enumerate(zip(tiles, captions, strict=True)):
        left, top = _GAP + number % across * width, _GAP + number // across * height
        sheet.paste(PIL.Image.fromarray(tile), (left, top))
        for row, (line, colour) in enumerate(zip(lines, ("black", "grey"), strict=True)):
            draw.text((left, top + side + 1 + row * _LINE), _fitted(line, font, side), colour, font)
    return sheet


def _augmented(field: Image, recipe: str) -> Image:
    try:
        steps: list[Operation]
        if recipe.startswith("rand"):
            steps = [RandAugment.from_timm(recipe)]
        else:
            steps = operations(nesting.load_json(recipe), "--augment")
        return dataclasses.replace(field, augment=steps, dtype="float32", mean=_MEAN, std=_STD)
    except json.JSONDecodeError as error:
        example = '[{"type": "RandAugment"}]'
        raise Failure(f"--augment is not JSON ({error}). Write it like '{example}'.") from None
    except ValueError as error:
        raise Failure(str(error)) from None


async def _look(
    storage: Storage, urls: list[str], options: Mapping[str, str | None]
) -> tuple[list[str], dict[str, str]]:
    """The first samples' extensions, and the class names that `pack` stored, by number."""
    async with Stores(storage) as stores:
        extensions = await trial.first_extensions(stores, urls)
        await trial.require_members(stores, urls, options, extensions)
        first, *_ = await finding.find(stores, urls)
        names: Any = None
        if file := await sidecars.sidecar(stores, first, CLASSES):
            with contextlib.suppress(ValueError):  # another tool's file
                names = nesting.load_json(await read_all(file))
    listed = enumerate(names) if isinstance(names, list) else ()
    return extensions, {str(number): str(name) for number, name in listed}


def _caption(content: bytes, classes: dict[str, str]) -> str:
    text = " ".join(content.decode("utf-8-sig", "replace").split())
    return f"{text} {classes[text]}" if text in classes else text


def _fitted(text: str, font: Any, width: int) -> str:
    shown = text = printable(text[:width])
    while text and font.getlength(shown) > width:
        text = text[:-1]
        shown = text + "..."
    return shown


def _tinted(images: NDArray[np.uint8], masks: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Tints pictures by their masks. Each label but 0 gets a colour of its own."""
    colours = masks[..., None] * (233, 97, 41) % 256
    return np.where(masks[..., None] != 0, (images + colours) // 2, images).astype(np.uint8)
