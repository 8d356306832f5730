"""A loader's arguments, checked."""

import functools
import importlib.util
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamloader.fields.field import (
    Array,
    Auto,
    Bytes,
    Field,
    Image,
    Int,
    Json,
    Mask,
    Text,
    is_heavy,
    selectors,
)
from streamloader.order.delay import MAX_WINDOW
from streamloader.order.indexed import Shuffle
from streamloader.runtime import arguments
from streamloader.samples.projection import Form, Member, Projection
from streamloader.stages.kinds import Filter, Map, MapBatch, Normalize, OnDevice, Stage, checked
from streamloader.storage.settings import Storage

_FIELD_TYPES = (Array, Auto, Bytes, Image, Int, Json, Mask, Text)
_METADATA = ("__key__", "__url__", "__valid__")


@dataclass(frozen=True, kw_only=True)
class Settings:
    fields: Mapping[str, Field] | None
    stages: Sequence[Stage]
    batch_size: int | None
    shuffle: Shuffle
    shuffle_window: int | None
    seed: int
    last_batch: str
    batches_per_epoch: int | None
    rank: int | None
    world_size: int | None
    device: str
    output: str
    metadata: bool
    on_error: str
    memory: int | None
    prefetch: int | None
    storage: Storage
    progress: bool | None

    def __post_init__(self) -> None:
        self._check_fields()
        self._check_stages()
        for name in ("batch_size", "batches_per_epoch", "prefetch"):
            if getattr(self, name) is not None:
                self._integer(name, 1)
        arguments.choice("on_error", self.on_error, ("raise", "skip"))
        self._integer("seed", -(2**63), 2**64 - 1)
        arguments.choice("shuffle", self.shuffle, (False, True, "full"))
        arguments.choice("last_batch", self.last_batch, ("partial", "drop", "pad"))
        arguments.choice("metadata", self.metadata, (True, False))
        arguments.choice("progress", self.progress, (True, False, None))
        if not isinstance(self.storage, Storage):
            raise TypeError(f"storage must be a streamloader.Storage, not {self.storage!r}.")
        if self.shuffle_window is not None:
            self._integer("shuffle_window", 1, MAX_WINDOW)
            if self.shuffle is not True:
                raise ValueError(f"shuffle_window goes with shuffle=True, not {self.shuffle!r}.")
        if (self.rank is None) != (self.world_size is None):
            raise ValueError("rank and world_size go together: pass both, or neither.")
        if self.world_size is not None:
            self._integer("world_size", 1)
            self._integer("rank", 0, self.world_size - 1)
        self._check_device()

    @property
    def rows(self) -> int:
        """Without a batch size, each sample travels as a batch of one."""
        return self.batch_size or 1

    @functools.cached_property
    def filters(self) -> bool:
        return any(isinstance(stage, Filter) for stage in self.stages)

    @functools.cached_property
    def maps(self) -> bool:
        return any(isinstance(stage, Map) for stage in self.stages)

    @functools.cached_property
    def has_heavy_fields(self) -> bool:
        return any(map(is_heavy, (self.fields or {}).values()))

    @functools.cached_property
    def works_on_device(self) -> bool:
        return any(isinstance(stage, OnDevice | Normalize) for stage in self.stages)

    @property
    def projection(self) -> Projection:
        members = []
        for field in (self.fields or {}).values():
            forms = {Array: Form.ARRAY, Int: Form.NUMBER, Auto: Form.ANY}
            form, region = forms.get(type(field), Form.BYTES), getattr(field, "region", None)
            members += [Member(one, form, region) for one in selectors(field)]
        projection = Projection(tuple(members))
        return projection.whole() if self.filters or self.maps else projection

    def _check_fields(self) -> None:
        if self.fields is None:
            return
        if not isinstance(self.fields, Mapping) or not self.fields:
            raise TypeError(
                f'fields must be a dict like {{"label": sl.Int("cls")}}, not {self.fields!r}.'
            )
        object.__setattr__(self, "fields", dict(self.fields))
        for name, field in self.fields.items():
            if not isinstance(name, str) or name in _METADATA:
                raise ValueError(f"{name!r} cannot be the name of a field.")
            if type(field) not in _FIELD_TYPES:
                kinds = ", ".join(f"sl.{kind.__name__}(...)" for kind in _FIELD_TYPES)
                raise TypeError(f"Field {name!r} must be one of {kinds}, not {field!r}.")
            if isinstance(field, Mask) and not isinstance(self.fields.get(field.like), Image):
                raise ValueError(f"Field {name!r} is like={field.like!r}, which is no sl.Image.")
            if isinstance(field, Bytes) and field.device and self.batch_size is None:
                raise ValueError(
                    f"Field {name!r} has device=True, which packs a batch: pass a batch_size."
                )
            for added in added_columns(name, field):
                if added in self.fields:
                    raise ValueError(f"Field {name!r} adds a column {added!r}: rename that field.")

    def _check_stages(self) -> None:
        object.__setattr__(self, "stages", checked(self.stages))
        for stage in self.stages:
            if self.batch_size is None and isinstance(stage, MapBatch | OnDevice | Normalize):
                raise ValueError(f"{type(stage).__name__} works on batches: pass a batch_size.")
            if isinstance(stage, Normalize):
                field = (self.fields or {}).get(stage.field)
                if not isinstance(field, Image):
                    raise ValueError(f"Normalize has field={stage.field!r}, which is no sl.Image.")
                if field.mean or field.std:
                    raise ValueError(f"{stage.field!r} has a mean or std, and a Normalize too.")
                if max(np.size(stage.mean), np.size(stage.std)) > len(field.mode):
                    raise ValueError(f"{stage.field!r} has one channel, and Normalize three.")

    def _check_device(self) -> None:
        if not re.fullmatch(r"cuda:\d+", self.device):
            arguments.choice("device", self.device, ("auto", "cpu", "cuda", "cuda:0"))
        arguments.choice("output", self.output, ("auto", "numpy", "cupy", "torch", "jax"))
        if self.device == "cpu" and self.output == "cupy":
            raise ValueError('output="cupy" needs a GPU, so it cannot go with device="cpu".')
        if self.output in ("torch", "jax"):
            _require(self.output, f'output="{self.output}"')
        typed = (*(self.fields or {}).values(), *self.stages)
        if self.output != "torch" and any(getattr(t, "dtype", "") == "bfloat16" for t in typed):
            _require("ml_dtypes", 'bfloat16 without output="torch"')

    def _integer(self, name: str, *bounds: int) -> None:
        object.__setattr__(self, name, arguments.integer(name, getattr(self, name), *bounds))


def added_columns(name: str, field: Field) -> list[str]:
    if isinstance(field, Image) and field.geometry:
        return [f"{name}_size", f"{name}_box", f"{name}_flip"]
    if isinstance(field, Array) and field.pad:
        return [f"{name}_lengths", f"{name}_shapes"]
    return [f"{name}_offsets"] if isinstance(field, Bytes) and field.device else []


def _require(module: str, wish: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{wish} needs a package that is missing: pip install {module}")
