"""Takes a batch through `MapBatch`, onto the device, and through the stages that run there."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from streamloader.devices.device import DeviceContext
from streamloader.fields.field import Field
from streamloader.fields.image.field import Image
from streamloader.order.hashing import key
from streamloader.runtime.timer import Timer
from streamloader.runtime.workers.calls import Raised, attempt, reported
from streamloader.runtime.workers.snapshot import snapshot

from .kinds import DeviceStage, MapBatch, Normalize, OnDevice, Stage, name_of, takes_seed
from .mixup import Mixup, mixed, require_equal_counts
from .normalising import normalised
from .row_order import RowWatch, length_of

Batch = dict[str, Any]


class BatchStages:
    """The stages that see a whole batch. Several threads may run them at once."""

    def __init__(self, stages: Sequence[Stage], fields: Mapping[str, Field], timer: Timer) -> None:
        self._fields, self._timer = fields, timer
        # A GPU decodes these out of the host's reach, and a program must mean the same on the CPU.
        self._hidden = {name for name, field in fields.items() if field.decodes_on_device}
        self._packed = {name for name, field in fields.items() if not field.has_rows}
        self._on_host = [_Serial(s, n) for n, s in enumerate(stages) if isinstance(s, MapBatch)]
        self._on_device = [
            _Serial(stage, number) if isinstance(stage, OnDevice) else stage
            for number, stage in enumerate(stages)
            if isinstance(stage, DeviceStage)
        ]
        self.is_empty = not (self._on_host or self._on_device)

    def run(self, context: DeviceContext, batch: Batch, rows: int, seed: int) -> Batch:
        for call in self._on_host:
            with self._timer.busy(call.name):
                batch = self._mapped(context, call, batch, rows, seed)
        # Labels that no function has seen on the device are read here, with no wait for it.
        on_host, batch = batch, _each_array(batch, functools.partial(_placed, context))
        for number, step in enumerate(self._on_device):
            if isinstance(step, Normalize):
                with self._timer.busy(name_of(step)):
                    batch[step.field] = self._normalised(context, step, batch)
            elif isinstance(step, Mixup):
                with self._timer.busy(name_of(step)):
                    self._mix(context, step, batch, on_host, key(seed, "mixup", number))
                on_host = {}
            else:
                with self._timer.busy(step.name):
                    batch, on_host = step(context, seed, batch, context.adopt), {}
        return dict(_each_array(batch, context.export)) if context.output.exports else batch

    def _mapped(
        self, context: DeviceContext, call: "_Serial", batch: Batch, rows: int, seed: int
    ) -> Batch:
        hidden = {
            n: column for n, column in batch.items() if n in self._hidden or context.holds(column)
        }
        shown = {name: column for name, column in batch.items() if name not in hidden}

        def run(columns: Batch) -> Batch:
            result = call(context, seed, columns, functools.partial(_adopted_if_held, context))
            arrays: list[Any] = []
            _each_array(result, arrays.append)
            if hidden and any(map(context.holds, arrays)):
                context.wait()  # since their rows are about to be read
            return result

        # Copied beforehand, since the function may change its argument.
        by_row = [n for n in shown if n not in self._packed and length_of(shown[n]) == rows]
        before = snapshot({name: shown[name] for name in by_row if hidden}, ())
        try:
            result = run(shown)
        except KeyError as error:
            if any(error.args == (name,) for name in hidden):
                error.add_note(f"MapBatch does not see {error}. Use sl.OnDevice, which does.")
            raise
        unseen = [name for name in hidden if name not in result]
        if unseen and (change := call.rows.change(run, before, result, rows)):
            raise ValueError(
                f"{call.name} changed {change}, so the rows no longer match those of "
                f"{', '.join(map(repr, unseen))}, which MapBatch does not see. Reorder or cut rows "
                "in sl.OnDevice, which sees every column. A column that is not meant to have one "
                "entry for each sample needs a new name."
            )
        return hidden | result

    def _normalised(self, context: DeviceContext, stage: Normalize, batch: Batch) -> Any:
        if stage.field not in batch:
            raise KeyError(f"Normalize finds no {stage.field!r}. The batch has {list(batch)}.")
        each = functools.partial(normalised, context, stage, stage._image(self._fields))
        return _each_array(batch[stage.field], each)

    def _mix(
        self, context: DeviceContext, stage: Mixup, batch: Batch, on_host: Batch, seed: int
    ) -> None:
        for name in (stage.field, stage.label):
            if name not in batch:
                raise KeyError(f"Mixup finds no {name!r}. The batch has {list(batch)}.")
        field, labels = self._fields[stage.field], on_host.get(stage.label, batch[stage.label])
        assert isinstance(field, Image)
        if field.reads_pattern and (counts := f"{stage.field}_count") in batch:
            require_equal_counts(context, stage, on_host.get(counts, batch[counts]))
        images = batch[stage.field]
        batch[stage.field], batch[stage.label] = mixed(context, stage, field, images, labels, seed)


class _Serial:
    """A stage's function, called by one thread at a time, as tokenizers and the like need."""

    def __init__(self, stage: MapBatch | OnDevice, number: int) -> None:
        self.name, self.rows = name_of(stage), RowWatch()
        self._fn, self._number, self._takes_seed = stage.fn, number, takes_seed(stage.fn)
        self._lock = threading.Lock()

    def __call__(
        self, context: DeviceContext, seed: int, batch: Batch, adopt: Callable[[Any], Any]
    ) -> Batch:
        """Its result, copied and adopted before another call can reuse the memory."""
        keywords = {"seed": key(seed, self._number) >> 32} if self._takes_seed else {}
        ours: dict[int, Any] = {}  # kept alive, so that no other array gets the id of one
        _each_array(batch, lambda array: ours.setdefault(id(array), array))
        with self._lock, context.in_call_order(self):
            result = attempt(self._fn, (batch, keywords))
            if isinstance(result, Raised):
                raise reported(result.error, self.name)
            if not hasattr(result, "keys"):
                raise TypeError(f"{self.name} must return a dict, not {type(result).__name__}.")
            return dict(_each_array(snapshot(dict(result), ours), adopt))


def _adopted_if_held(context: DeviceContext, array: Any) -> Any:
    return context.adopt(array) if context.holds(array) else array


def _placed(context: DeviceContext, array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return context.from_host(array) if array.dtype.kind in "biufc" else array
    return context.adopt(array)


def _each_array(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each array changed, within dicts, and lists and tuples of arrays."""
    if (kind := type(value)) is dict:
        return {name: _each_array(item, change) for name, item in value.items()}
    if kind is list or kind is tuple:
        for item in value:
            if hasattr(item, "__dlpack__"):
                return kind(_each_array(item, change) for item in value)
            if item is not None:
                break
        return value
    return change(value) if hasattr(value, "__dlpack__") else value
