"""Takes a batch through `MapBatch`, onto the device, and through `OnDevice` and `Normalize`."""

import functools
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from streamloader.devices.device import DeviceContext
from streamloader.fields.field import Bytes, Image
from streamloader.order.hashing import key
from streamloader.pipeline.settings import Settings
from streamloader.pipeline.stats import Meter
from streamloader.runtime.workers.calls import Raised, attempt, reported
from streamloader.runtime.workers.snapshot import snapshot

from .kinds import MapBatch, Normalize, OnDevice, name_of, takes_seed

Batch = dict[str, Any]


class BatchStages:
    def __init__(self, settings: Settings, meter: Meter) -> None:
        self._settings, self._meter = settings, meter
        fields = (settings.fields or {}).items()
        # A GPU decodes these out of the host's reach, and a program must mean the same on the CPU.
        self._images = {name for name, field in fields if isinstance(field, Image)}
        self._packed = {name for name, field in fields if isinstance(field, Bytes) and field.device}
        self._on_host = [
            _Serial(s, n) for n, s in enumerate(settings.stages) if type(s) is MapBatch
        ]
        self._on_device = [
            _Serial(stage, number) if isinstance(stage, OnDevice) else stage
            for number, stage in enumerate(settings.stages)
            if isinstance(stage, OnDevice | Normalize)
        ]

    def run(self, bench: DeviceContext, batch: Batch, rows: int, seed: int) -> Batch:
        for call in self._on_host:
            with self._meter.busy(call.name):
                batch = self._mapped(bench, call, batch, rows, seed)
        batch = _each_array(batch, functools.partial(_placed, bench))
        for step in self._on_device:
            if isinstance(step, Normalize):
                with self._meter.busy(name_of(step)):
                    batch[step.field] = self._normalised(bench, step, batch)
            else:
                with self._meter.busy(step.name), bench.current():
                    batch = step(seed, batch, bench.adopt)
        return dict(_each_array(batch, bench.export)) if bench.converts else batch

    def _mapped(
        self, bench: DeviceContext, call: "_Serial", batch: Batch, rows: int, seed: int
    ) -> Batch:
        hidden = {
            n: column for n, column in batch.items() if n in self._images or bench.holds(column)
        }
        shown = {name: column for name, column in batch.items() if name not in hidden}
        # Noted beforehand, since the function may change its argument.
        by_row = [n for n in shown if n not in self._packed and _length(shown[n]) == rows]
        keys = list(shown["__key__"]) if "__key__" in by_row else []
        try:
            result = call(seed, shown, lambda x: bench.adopt(x) if bench.holds(x) else x)
        except KeyError as error:
            if any(error.args == (name,) for name in hidden):
                error.add_note(f"MapBatch does not see {error}. Use sl.OnDevice, which does.")
            raise
        unseen = [name for name in hidden if name not in result]
        if unseen and (change := _row_change(result, by_row, rows, keys)):
            raise ValueError(
                f"{call.name} changed {change}, so the rows no longer match those of "
                f"{', '.join(map(repr, unseen))}, which MapBatch does not see. Reorder or cut rows "
                "in sl.OnDevice, which sees every column. A column that is not meant to have one "
                "entry for each sample needs a new name."
            )
        return hidden | result

    def _normalised(self, bench: DeviceContext, stage: Normalize, batch: Batch) -> Any:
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

    def __call__(self, seed: int, batch: Batch, adopt: Callable[[Any], Any]) -> Batch:
        """The result is copied and adopted before another call can reuse its memory."""
        keywords = {"seed": key(seed, self._number) >> 32} if self._takes_seed else {}
        ours: dict[int, Any] = {}  # kept alive, so that no other array gets the id of one
        _each_array(batch, lambda array: ours.setdefault(id(array), array))
        with self._lock:
            result = attempt(self._fn, (batch, keywords))
            if isinstance(result, Raised):
                raise reported(result.error, self.name)
            if not hasattr(result, "keys"):
                raise TypeError(f"{self.name} must return a dict, not {type(result).__name__}.")
            return dict(_each_array(snapshot(dict(result), ours), adopt))


def _row_change(result: Batch, by_row: Collection[str], rows: int, keys: list[Any]) -> str | None:
    """What shows that the columns `by_row` no longer have the rows that they had, if anything."""
    for name in by_row:
        if (length := _length(result.get(name))) not in (None, rows):
            return f"the number of rows ({name!r} had {rows}, and now has {length})"
    if keys and _length(result.get("__key__")) == rows:
        before, after = list(map(str, keys)), map(str, result["__key__"])
        known = set(before)
        if any(new != old and new in known for old, new in zip(before, after, strict=True)):
            return "the order of the rows (as '__key__' shows)"
    return None


def _length(column: Any) -> int | None:
    has_rows = isinstance(column, list | tuple) or getattr(column, "ndim", 0) > 0
    return len(column) if has_rows else None


def _placed(bench: DeviceContext, array: Any) -> Any:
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
