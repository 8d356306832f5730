"""Batches of samples of like length."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from streamloader.fields.array import Array
from streamloader.fields.audio.field import Audio
from streamloader.formats import npy
from streamloader.formats.media.framing import BadMedia
from streamloader.order.hashing import Ints
from streamloader.runtime import arguments
from streamloader.runtime.workers.calls import is_async
from streamloader.samples.compaction import compacted
from streamloader.samples.table import Faults, Samples
from streamloader.stages.collation import is_array
from streamloader.stages.sample_dicts import sample_dicts

from . import copies
from .rule import Arguments, Cut, Lengths, Unusable, filled_in, order_of, require_field, value_of

_BATCH = 2**20  # the weight of the samples that use up one budget
_MOST_IN_A_BATCH = 2**14  # as far as a pool's size goes, so that empty samples fill one too
USUAL_BATCH = 32  # what memory is planned for, where only a budget is given


@dataclass(frozen=True)
class ByLength:
    """Puts samples of like length in a batch, so that little of it is padding.

    Args:
        length: The name of a field, or of a value that a `Map` adds. A number is the length itself,
            an array has that of its first axis, a clip of `Audio` its samples, and text or a list
            its `len`. Or a function of the sample, as the last `Map` left it, which must give the
            same number every time.
        budget: The most that a batch's samples times its longest length may come to. The loader's
            `batch_size` is then an upper limit, if it has one. A longer sample is a `DataError`.
        pool: How many batches are sorted together. More leave less padding, and take more memory.
    """

    length: str | Callable[[dict[str, Any]], float]
    _: KW_ONLY
    budget: float | None = None
    pool: int = 40

    def __post_init__(self) -> None:
        if not (isinstance(self.length, str) or callable(self.length)):
            raise TypeError(f"ByLength takes a field's name or a function, not {self.length!r}.")
        if callable(self.length) and is_async(self.length):
            raise TypeError("ByLength's function cannot be async. Find the length in a Map.")
        object.__setattr__(self, "pool", arguments.integer("pool", self.pool, 1, 2**20))
        if self.budget is not None:
            object.__setattr__(self, "budget", budget := arguments.real("budget", self.budget))
            if not 0 < budget < math.inf:
                raise ValueError(f"budget must be a number above 0, not {budget}.")

    def _rule(self, given: Arguments) -> "_Rule":
        if self.budget is None and given.batch_size is None:
            raise ValueError("ByLength needs a batch_size on the Loader, or a budget= of its own.")
        if self.budget is not None and given.last_batch != "partial":
            raise ValueError(
                f"With budget=, batches have no fixed size. Leave out "
                f'last_batch="{given.last_batch}".'
            )
        if isinstance(self.length, str):
            require_field(given, self.length)
            field = (given.fields or {}).get(self.length)
            if field and field.is_media and not (field.reads_pattern or isinstance(field, Audio)):
                raise ValueError(
                    f"ByLength sees only the file of field {self.length!r}, which is not yet "
                    "decoded. Name a field that holds the length, or pass a function. To group "
                    "pictures by shape, use AspectBuckets."
                )
        return _Rule(self, given)


class _Rule:
    sorts, part = True, None

    def __init__(self, options: ByLength, given: Arguments) -> None:
        self._length, self._budget, self._given = options.length, options.budget, given
        self._pool, self._fields = options.pool, given.fields
        self.size = given.batch_size if options.budget is None else None
        self.repeats_own = self.size is None  # a longer one would take a batch over its budget
        self.capacity = options.pool * (self.size or _BATCH)
        name = options.length if isinstance(options.length, str) else None
        self._field = (given.fields or {}).get(name or "")
        if name and self._field and not given.has_maps:
            self._fields = {name: self._field}
        self.description = (
            f"ByLength({'a function' if name is None else repr(name)}, budget={options.budget}, "
            f"pool={options.pool}), batch_size={given.batch_size}, last_batch={given.last_batch!r}"
        )

    def pool_bytes(self, sample: float) -> int:
        return int(self._pool * (self._given.batch_size or USUAL_BATCH) * sample)

    def measured(self, samples: Samples) -> tuple[Samples, Lengths, Faults]:
        dicts, faults = sample_dicts(self._fields, samples)
        lengths = np.full(len(samples), np.nan)
        for row, sample in enumerate(dicts):
            try:
                if row not in faults:
                    lengths[row] = self._checked(self._length_of(sample))
            except Unusable as problem:
                faults[row] = samples.error(row, f"{problem}.")
            except Exception as error:
                faults[row] = samples.raised(row, error, "ByLength")
        return compacted(samples), lengths, faults

    def weights(self, lengths: Lengths) -> Ints:
        if self._budget is None:
            return np.ones(len(lengths), np.int64)
        least = -(-_BATCH // (self._given.batch_size or _MOST_IN_A_BATCH))
        return np.fmax(lengths / self._budget * _BATCH, least).astype(np.int64)

    def cut(self, samples: Samples, lengths: Lengths, is_last: bool, seed: int | None) -> Cut:
        used, size, last_batch = len(samples), self.size, self._given.last_batch
        if size and last_batch == "drop":  # before sorting, or the shortest would always go
            lengths = lengths[: used - used % size]
        lengths = filled_in(lengths, 0)
        rows = np.argsort(-lengths, kind="stable")
        whole = len(rows) - (len(rows) % size if size else 0)
        rows, short = rows[:whole], [rows[whole:]] if whole < len(rows) else []

        def room(longest: int) -> int:
            return size or self._fitting(float(lengths[longest]))

        count, at = 0, 0  # of the batches, were there no copies
        while at < len(rows):
            count, at = count + 1, at + room(rows[at])
        batches = list(copies.dealt(rows, copies.originals(samples), count, room))
        batches = [batches[n] for n in order_of([int(b.min()) for b in batches], seed)] + short
        sizes = list(map(len, batches))
        slots = [size] * len(sizes) if size and last_batch == "pad" else sizes
        return Cut(used, samples[np.concatenate([rows[:0], *batches])], sizes, slots)

    def _fitting(self, longest: float) -> int:
        assert self._budget is not None
        most = self._given.batch_size or self.capacity
        return int(min(self._budget // longest, most)) if longest else most

    def _length_of(self, sample: dict[str, Any]) -> Any:
        if not isinstance(self._length, str):
            return self._length(sample)
        value = value_of(sample, self._length)
        if isinstance(self._field, Array):
            try:
                default = np.shape(self._field.default)
                shape = npy.parse(value).part(self._field.region or ())[0] if value else default
            except npy.BadArray as error:
                raise Unusable(f"its {self._field.extension!r} {error}") from None
            return shape[0] if shape else None
        if isinstance(self._field, Audio):
            try:
                return self._field.length(value)
            except BadMedia as error:
                raise Unusable(f"its {self._field.extension!r} {error}") from None
        if isinstance(value, list) and len(value) == 1 and is_array(value[0]) and value[0].ndim:
            value = value[0]  # which is how a Map keeps arrays from being stacked
        if is_array(value) and not value.ndim:
            return value.item()
        if isinstance(value, Mapping):
            raise Unusable(
                f"its {self._length!r} is a dict, and ByLength needs one of its values. Pass a "
                f"function, such as lambda sample: sample[{self._length!r}][...]"
            )
        return len(value) if hasattr(value, "__len__") else value

    def _checked(self, length: Any) -> float:
        if not (isinstance(length, numbers.Real) and 0 <= float(length) < math.inf):
            raise Unusable(f"ByLength needs a length of 0 or more, and found {length!r:.60}")
        if self._budget is not None and float(length) > self._budget:
            raise Unusable(
                f"its length of {length} is over the budget of {self._budget:g}. Raise budget=, or "
                "leave such samples out with a Filter"
            )
        return float(length)
