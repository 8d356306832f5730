"""Takes a batch through `MapBatch`, onto the device, and through `OnDevice` and `Normalize`."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..decode.backend import Workbench
from ..fields import Image
from ..order.hashing import key
from ..settings import Settings
from ..stages import MapBatch, Normalize, OnDevice, name_of, takes_seed
from ..stats import Meter

Batch = dict[str, Any]


class BatchStages:
    def __init__(self, settings: Settings, meter: Meter) -> None:
        self._settings, self._meter = settings, meter
        self._on_host = [
            _Serial(s, n) for n, s in enumerate(settings.stages) if type(s) is MapBatch
        ]
        self._on_device = [
            _Serial(stage, number) if isinstance(stage, OnDevice) else stage
            for number, stage in enumerate(settings.stages)
            if isinstance(stage, OnDevice | Normalize)
        ]

    def run(self, bench: Workbench, batch: Batch, seed: int) -> Batch:
        for call in self._on_host:
            on_device = {name: column for name, column in batch.items() if bench.holds(column)}
            on_host = {name: column for name, column in batch.items() if name not in on_device}
            with self._meter.busy(call.name):
                batch = on_device | call(seed, on_host)
        batch = _each_array(batch, functools.partial(_placed, bench))
        for step in self._on_device:
            if isinstance(step, Normalize):
                with self._meter.busy(name_of(step)):
                    batch[step.field] = self._normalised(bench, step, batch)
            else:
                with self._meter.busy(step.name), bench.current():
                    batch = _each_array(step(seed, batch), bench.adopt)
        return dict(_each_array(batch, bench.export)) if bench.converts else batch

    def _normalised(self, bench: Workbench, stage: Normalize, batch: Batch) -> Any:
        if stage.field not in batch:
            raise KeyError(f"Normalize finds no {stage.field!r}. The batch has {list(batch)}.")
        field = (self._settings.fields or {})[stage.field]
        assert isinstance(field, Image)
        axes = (-1,) if field.layout == "NHWC" else (-1, 1, 1)
        mean, std = (np.array(v, np.float32).reshape(axes) for v in (stage.mean, stage.std))
        return _each_array(
            batch[stage.field], lambda x: bench.normalised(x, mean, std, stage.dtype)
        )


class _Serial:
    """One call at a time, though there are several lanes: tokenizers, for one, need that."""

    def __init__(self, stage: MapBatch | OnDevice, number: int) -> None:
        self.name = name_of(stage)
        self._fn, self._number, self._takes_seed = stage.fn, number, takes_seed(stage.fn)
        self._lock = threading.Lock()

    def __call__(self, seed: int, batch: Batch) -> Batch:
        keywords = {"seed": key(seed, self._number) >> 32} if self._takes_seed else {}
        try:
            with self._lock:
                result = self._fn(batch, **keywords)
        except (StopIteration, StopAsyncIteration) as error:
            # Raised as it is, it would end the trainer's loop in silence.
            raise RuntimeError(f"{self.name} raised {type(error).__name__}.") from error
        except Exception as error:
            error.add_note(f"In {self.name}.")
            raise
        if not hasattr(result, "keys"):
            raise TypeError(f"{self.name} must return a dict, not {type(result).__name__}.")
        return dict(result)


def _placed(bench: Workbench, array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return bench.place(array) if array.dtype.kind in "biufc" else array
    return bench.adopt(array)


def _each_array(value: Any, change: Callable[[Any], Any]) -> Any:
    """Reaches into dicts, and into lists and tuples of arrays."""
    if type(value) is dict:
        return {name: _each_array(item, change) for name, item in value.items()}
    if type(value) in (list, tuple):
        if not hasattr(next((item for item in value if item is not None), None), "__dlpack__"):
            return value
        return type(value)(_each_array(item, change) for item in value)
    return change(value) if hasattr(value, "__dlpack__") else value
