"""Stages: the user's own steps, between a sample's bytes and the trainer."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from streamloader.fields.field import Field
from streamloader.fields.image.field import Image
from streamloader.fields.image.options import per_channel
from streamloader.runtime import arguments
from streamloader.runtime.arguments import dtype_name
from streamloader.runtime.workers.calls import is_async
from streamloader.runtime.workers.choice import check_workers

from .mixup import Mixup


@dataclass(frozen=True)
class _Call:
    """A stage that calls a function. One with a parameter named `seed` is given its input's."""

    fn: Callable[..., Any]

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not callable(self.fn):
            raise TypeError(f"{kind} takes a function, not {self.fn!r}.")
        if is_async(self.fn) and not isinstance(self, Map | Filter):
            raise TypeError(f"{kind} takes a plain function. Only Map and Filter can be async.")


@dataclass(frozen=True)
class Filter(_Call):
    """Keeps the samples for which `fn(sample)` is true, and fills batches up with later ones.

    The sample is a dict of its fields, with images and arrays still encoded. None is an error.

    With `on_error="skip"`, a sample that fails up to the last `Filter` is dropped, and gets no
    stand-in.
    """


@dataclass(frozen=True)
class Map(_Call):
    """Replaces each sample with the dict `fn(sample)`, in order. `fn` may be `async`.

    Images and arrays are still encoded, and must stay so. New entries become new columns:
    numbers and arrays are stacked, and must agree in dtype and shape; the rest become lists.

    Python's numbers become bool, int64, float64 or complex128. `__key__`, `__url__`, `__valid__`
    and the columns that fields add may not be changed. Returned arrays are copied, so `fn` may
    reuse a buffer that its workers do not share.

    Processes get `fn` by cloudpickle, and `OMP_NUM_THREADS=1` unless it is set. Samples travel
    through shared memory that is not in `/dev/shm`. A worker that dies is an error, and workers die
    with the trainer. Closing cancels `async` calls, ends processes, and waits for calls on threads.

    Args:
        workers: How many samples are worked on at once.
        processes: Runs `fn` in spawned processes, for work that holds the GIL.
    """

    _: KW_ONLY
    workers: int = 1
    processes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "workers", check_workers(self.fn, self.workers, self.processes))


@dataclass(frozen=True)
class MapBatch(_Call):
    """Replaces a batch's host columns with the dict `fn(columns)`, one batch at a time.

    Numeric columns are numpy arrays here, and go to the loader's device afterwards. `Image` columns
    are not among them on any device, so with one the rows must keep their order and number.

    Where the values leave that in doubt, `fn` is called again on the same rows in another order.
    """


@dataclass(frozen=True)
class OnDevice(_Call):
    """Replaces each batch with the dict `fn(batch)`, on the loader's own stream.

    Its arrays are PyTorch's with `output="torch"`. Otherwise they are CuPy's on a GPU, and
    numpy's on the CPU.

    `fn` is never called twice at once. It may change a column in place, and reuse a buffer from
    call to call.
    """


@dataclass(frozen=True)
class Normalize:
    """Does what `Image(mean=, std=, dtype=)` does, but after `OnDevice` stages.

    Args:
        mean: Subtracted from values that have been divided by `white`.
        std: What they are then divided by.
        field: The `Image` field to change.
        white: The value of full brightness. By default it is 255 for whole numbers and 1 for
            floats, and values far above it are an error.
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]
    _: KW_ONLY
    dtype: Literal["float16", "bfloat16", "float32"] = "float32"
    field: str = "image"
    white: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtype_name(self.dtype))
        arguments.choice("dtype", self.dtype, ("float16", "bfloat16", "float32"))
        for name in ("mean", "std"):
            object.__setattr__(self, name, per_channel(name, getattr(self, name), None))
        if self.white is not None:
            object.__setattr__(self, "white", arguments.real("white", self.white))
            if self.white <= 0:
                raise ValueError(f"white must be above 0, not {self.white}.")

    def _image(self, fields: Mapping[str, Field]) -> Image:
        """The field that it changes. Raises if that does not suit it."""
        field = fields.get(self.field)
        if not isinstance(field, Image):
            raise ValueError(f"Normalize has field={self.field!r}, which is no sl.Image.")
        if field.mean or field.std:
            raise ValueError(f"{self.field!r} has a mean or std, and a Normalize too.")
        if max(np.size(self.mean), np.size(self.std)) > len(field.mode):
            raise ValueError(f"{self.field!r} has one channel, and Normalize three.")
        return field


DeviceStage = OnDevice | Normalize | Mixup
Stage = Filter | Map | MapBatch | DeviceStage


def checked(stages: object) -> tuple[Stage, ...]:
    """Stages in an order in which they can run."""
    if not isinstance(stages, list | tuple):
        raise TypeError(f"stages must be a list, such as [sl.Map(fn)], not {stages!r}.")
    phases = {Filter: 0, Map: 0, MapBatch: 1, OnDevice: 2, Normalize: 2, Mixup: 2}
    for place, stage in enumerate(stages):
        if type(stage) not in phases:
            kinds = ", ".join(f"sl.{kind.__name__}" for kind in phases)
            raise TypeError(f"A stage must be one of {kinds}, not {stage!r}.")
        if place and phases[type(stage)] < phases[type(stages[place - 1])]:
            raise ValueError(
                f"{type(stage).__name__} cannot follow {type(stages[place - 1]).__name__}. First "
                "come Filter and Map, then MapBatch, then OnDevice, Normalize and Mixup."
            )
    return tuple(stages)


def name_of(stage: Stage) -> str:
    if isinstance(stage, Normalize | Mixup):
        return f"{type(stage).__name__}({stage.field})"
    return f"{type(stage).__name__}({getattr(stage.fn, '__name__', type(stage.fn).__name__)})"


def takes_seed(fn: Callable[..., Any]) -> bool:
    try:
        return "seed" in inspect.signature(fn).parameters
    except (TypeError, ValueError):
        return False
