"""A loader's arguments, checked."""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass

from . import arguments
from .fields import Bytes, Field, Image, Int, Json, Text, selector
from .order.delay import MAX_WINDOW
from .order.indexed import Shuffle
from .samples import Selector
from .storage.settings import Storage

_FIELD_TYPES = (Bytes, Image, Int, Json, Text)
_METADATA = ("__key__", "__url__", "__valid__")


@dataclass(frozen=True, kw_only=True)
class Settings:
    fields: Mapping[str, Field] | None
    batch_size: int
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
    memory: int | None
    prefetch: int
    storage: Storage
    progress: bool | None

    def __post_init__(self) -> None:
        self._check_fields()
        self._integer("batch_size", 1)
        self._integer("prefetch", 1)
        self._integer("seed", -(2**63), 2**64 - 1)
        arguments.choice("shuffle", self.shuffle, (False, True, "full"))
        arguments.choice("last_batch", self.last_batch, ("partial", "drop", "pad"))
        arguments.choice("metadata", self.metadata, (True, False))
        arguments.choice("progress", self.progress, (True, False, None))
        if not isinstance(self.storage, Storage):
            raise TypeError(f"storage must be a streamloader.Storage, not {self.storage!r}.")
        if self.batches_per_epoch is not None:
            self._integer("batches_per_epoch", 1)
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
    def selectors(self) -> tuple[Selector, ...] | None:
        """What to fetch of each sample; None for everything."""
        if self.fields is None:
            return None
        return tuple(dict.fromkeys(map(selector, self.fields.values())))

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

    def _check_device(self) -> None:
        if not re.fullmatch(r"cuda:\d+", self.device):
            arguments.choice("device", self.device, ("auto", "cpu", "cuda", "cuda:0"))
        arguments.choice("output", self.output, ("auto", "numpy", "cupy", "torch"))
        if self.device == "cpu" and self.output == "cupy":
            raise ValueError('output="cupy" needs a GPU, so it cannot go with device="cpu".')
        if self.output == "torch" and importlib.util.find_spec("torch") is None:
            raise ImportError('output="torch" needs PyTorch: pip install torch')

    def _integer(self, name: str, *bounds: int) -> None:
        object.__setattr__(self, name, arguments.integer(name, getattr(self, name), *bounds))
