"""`streamloader preview`."""

import asyncio
import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import PIL.Image
import typer

from streamloader.augment import Operation, RandAugment
from streamloader.fields.bytes import Bytes
from streamloader.fields.field import Field
from streamloader.fields.image.field import Image
from streamloader.fields.image.mask import Mask
from streamloader.fields.integer import Int
from streamloader.fields.text import Text
from streamloader.formats import nesting
from streamloader.loader.json_form.reading import operations, read
from streamloader.loader.loader import Loader
from streamloader.runtime.quantities import counted
from streamloader.sources.index import sidecars
from streamloader.sources.shards import finding
from streamloader.sources.shards.dataset import shards
from streamloader.stages.kinds import MapBatch, Normalize, OnDevice, name_of
from streamloader.stages.mixup import Mixup
from streamloader.storage.files import read_all
from streamloader.storage.settings import Storage
from streamloader.storage.stores import Stores
from streamloader.storage.urls import expand, located

from . import trial
from .commands import Failure
from .members import kind_of
from .pack.writer import CLASSES
from .sheet import contact_sheet, tiles
from .terminal import say, warn

_MEAN, _STD = 0.5, 0.25  # for Erase, whose values are normalised ones
_WINDOW_PER_TILE = 32  # the usual window would fetch a gigabyte
_CROP, _FLIP = trial.Crop.random_resized, 0.5

# The arguments that every preview's loader has, whatever a pipeline says.
_FIXED: dict[str, Any] = {
    "rank": 0,
    "world_size": 1,
    "level": True,
    "last_batch": "partial",
    "output": "numpy",
    "metadata": True,
    "to_tuple": None,
    "on_error": "skip",
    "prefetch": 1,
}


def preview(
    storage: Storage,
    urls: Annotated[
        list[str] | None,
        typer.Argument(help="Shards, as for the other commands. They replace a pipeline's data."),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path(
        "preview.png"
    ),
    count: Annotated[int, typer.Option(help="Samples to show.", min=1, max=1024)] = 24,
    pipeline: Annotated[
        Path | None, typer.Option(help="A file of Loader.to_json(), to show its whole recipe.")
    ] = None,
    trust: Annotated[bool, typer.Option("--trust", help="Let the pipeline run code.")] = False,
    image: trial.ImageOption = None,
    label: Annotated[str | None, typer.Option(help="The label's or caption's extension.")] = None,
    mask: Annotated[str | None, typer.Option(help="A mask's extension, to tint by.")] = None,
    size: trial.SizeOption = 224,
    crop: trial.CropOption = _CROP,
    flip: trial.FlipOption = _FLIP,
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
    target, classes = located(output), dict[str, str]()
    window = count * _WINDOW_PER_TILE if shuffle else None
    options: dict[str, Any] = _FIXED | {"shuffle": shuffle, "shuffle_window": window}
    options |= {"batch_size": count, "seed": seed, "device": device}
    options |= {"dataset": shards(urls, index=index)} if urls else {}
    options |= {"storage": storage} if storage != Storage() else {}
    if pipeline:
        if image or label or mask or augment or (crop, flip) != (_CROP, _FLIP):
            raise Failure(
                "--pipeline has its own fields, so leave out --image, --label, --mask, --crop, "
                "--flip and --augment."
            )
        options = read(_arguments, Path(located(pipeline)).read_bytes(), trust, options)
    elif urls:
        named = {"--image": image, "--label": label, "--mask": mask}
        extensions, classes = asyncio.run(_look(storage, list(expand(urls)), named))
        if not (image := image or trial.image_extension(extensions)):
            listed = ", ".join(extensions[:20])
            raise Failure(f"The samples have {listed}, and no image. Pass --image.")
        field = trial.image_field(image, size, crop, flip)
        options["fields"] = fields = dict[str, Field]()
        fields["image"] = _augmented(field, augment) if augment else field
        labels = [name for kind in (Int, Text) for name in extensions if kind_of(name) is kind]
        if label or labels:
            fields["label"] = Bytes(label) if label else Bytes(labels[0], default=b"")
        if mask:
            fields["mask"] = Mask(mask, fill=0)
    else:
        raise Failure("Name some shards, or pass --pipeline.")
    with trial.opened(Loader(**options)) as loader:
        batch = next(iter(loader))

    rows = np.flatnonzero(batch["__valid__"]).tolist()
    sheet = _sheet(batch, rows, options, classes, size)
    try:
        sheet.save(target)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise Failure(f"{output} cannot be written: {why}. Choose another --output.") from None
    say(f"Wrote {output}: {counted(len(rows), 'sample')}.")


@functools.wraps(Loader, updated=())  # whose signature a pipeline's names are held against
def _arguments(**options: Any) -> dict[str, Any]:
    """A pipeline's arguments, changed to give one batch that can be drawn."""
    fields, stages = options.get("fields") or {}, options.get("stages", [])
    if not any(isinstance(field, Image) for field in fields.values()):
        raise ValueError("It has no Image field to draw.")
    if unseen := [name_of(stage) for stage in stages if isinstance(stage, MapBatch | OnDevice)]:
        warn(f"The sheet leaves out {', '.join(unseen)}, whose results could be anything.")
    repeats = min(options.get("repeats", 1), options["batch_size"])
    return options | {
        "fields": {name: _widened(field) for name, field in fields.items()},
        "stages": [_widened(s) for s in stages if not isinstance(s, MapBatch | OnDevice)],
        "repeats": repeats,
        "batches_per_epoch": 1 if repeats > 1 else None,
    }


def _widened(part: Any) -> Any:
    """A field or stage with float32 for bfloat16, which numpy lacks."""
    is_narrow = isinstance(part, Image | Normalize) and part.dtype == "bfloat16"
    return dataclasses.replace(part, dtype="float32") if is_narrow else part


def _sheet(
    batch: dict[str, Any],
    rows: list[int],
    options: dict[str, Any],
    classes: dict[str, str],
    side: int,
) -> PIL.Image.Image:
    fields = {name: field for name, field in options["fields"].items() if name in batch}
    label = next((n for n, f in fields.items() if isinstance(f, Int | Text)), None)
    label = "label" if isinstance(fields.get("label"), Bytes) else label
    for stage in options.get("stages", ()):
        if isinstance(stage, Normalize):  # which is undone as if the field had done it
            field = fields[stage.field]
            mean, std = (np.resize(v, len(field.mode)).tolist() for v in (stage.mean, stage.std))
            fields[stage.field] = dataclasses.replace(field, mean=mean, std=std, dtype="float32")
        elif isinstance(stage, Mixup):
            label = stage.label
    pictures, captions = [], []
    for row in rows:
        words, key = _caption(batch[label][row], classes) if label else "", batch["__key__"][row]
        own = list(tiles(batch, row, fields, side))
        pictures += [tile.picture for tile in own]
        captions += [(words, f"{tile.place} of {key}" if own[1:] else key) for tile in own]
    return contact_sheet(pictures, captions)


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


def _caption(label: Any, classes: dict[str, str]) -> str:
    if isinstance(label, np.ndarray) and label.ndim == 1 and label.dtype.kind == "f":  # of Mixup
        likeliest = np.argsort(-label)[:2].tolist()
        return ", ".join(f"{n} ({label[n]:.0%})" for n in likeliest if label[n] >= 0.005)
    text = label.decode("utf-8-sig", "replace") if isinstance(label, bytes) else str(label)
    text = " ".join(text.split())
    return f"{text} {classes[text]}" if text in classes else text
