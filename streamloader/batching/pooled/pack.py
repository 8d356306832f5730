"""Rows of tokens, each of several documents."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streamloader.fields import casts
from streamloader.fields.array import Array
from streamloader.order.hashing import Ints
from streamloader.runtime import arguments
from streamloader.runtime.quantities import measured_bytes
from streamloader.samples.table import Faults, Samples
from streamloader.stages.sample_dicts import sample_dicts

from . import copies
from .best_fit import Pieces, best_fit, filled
from .documents import Documents, Listed, Tokens
from .rows import Rows
from .rule import Arguments, Cut, Lengths, order_of, require_field

IGNORED = -100  # the label that PyTorch's cross entropy passes over
_POOL_BATCHES, _POOL_TOKENS = 32, 2**20  # by default, a pool has at least so many of each
# A piece of a document has no buffer. Its offsets are these numbers, and its first size its bytes.
_PLACE = ("number in its Documents",), ("start",), ("stop",), ("row",)


@dataclass(frozen=True)
class Pack:
    """Packs documents into rows of tokens, by best fit. The loader's `batch_size` counts rows.

    It adds three columns. `<field>_positions` counts from 0 in each document. `<field>_segments`
    numbers a row's documents from 1, and is 0 for padding. `<field>_cu_seqlens` has the bounds of
    the documents, and of each row's padding, in the flattened batch. Any column that is not packed
    has a list for each row, with the values of its documents.

    Args:
        field: The name of an `Array` field, or of the token lists that a `Map` adds. The column is
            int64, unless the field has a `dtype`.
        length: The tokens in a row.
        fill: The token to pad with.
        labels: The name of labels, one for each token, for a model that shifts them itself. They
            are -100 for padding and for each document's first token, which nothing can predict.
        also: The names of further values, one for each token, such as weights. Their padding is 0.
        too_long: `"split"` cuts a document that is longer than a row into several, each of which
            then counts as a document. `"error"` makes it a `DataError`.
        pool: How many batches are packed together. The default is 32, or a million tokens if that
            is more.
    """

    field: str
    _: KW_ONLY
    length: int
    fill: int = 0
    labels: str | None = None
    also: Sequence[str] = ()
    too_long: Literal["split", "error"] = "split"
    pool: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.also, list | tuple):
            raise TypeError(f'also must be names like ["weights"], not {self.also!r}.')
        object.__setattr__(self, "also", tuple(self.also))
        names = self._names
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError(
                f"Pack's field, labels and also must be different names, not {names}. For labels "
                "that are the tokens, read those as two fields, or return them twice from a Map."
            )
        object.__setattr__(self, "length", arguments.integer("length", self.length, 1, 2**31 - 1))
        object.__setattr__(self, "fill", arguments.integer("fill", self.fill, -(2**63)))
        arguments.choice("too_long", self.too_long, ("split", "error"))
        if self.pool is not None:
            object.__setattr__(self, "pool", arguments.integer("pool", self.pool, 1, 2**20))

    @property
    def _names(self) -> list[str]:
        return [self.field, *([] if self.labels is None else [self.labels]), *self.also]

    def _rule(self, given: Arguments) -> "PackRule":
        if given.batch_size is None or given.batch_size * self.length >= 2**31:
            raise ValueError("Pack needs a batch_size, which counts rows, of under 2**31 tokens.")
        for name in self._names:
            require_field(given, name)
        for name, field in (given.fields or {}).items():
            if not isinstance(field, Array) or name not in self._names:
                if field.stays_encoded:
                    raise ValueError(
                        f"Pack cannot put field {name!r} into rows. Name an Array with a value for "
                        "each token in labels= or also=. Read anything else as Bytes or Auto."
                    )
            elif field.pad:
                raise ValueError(f"Pack pads field {name!r} itself: leave out its pad=.")
            elif name == self.field and casts.misfit(
                np.asarray(self.fill), np.dtype(field.dtype or "i8")
            ):
                raise ValueError(f"fill is {self.fill}, which {field.dtype} cannot hold.")
        return PackRule(self, given, given.batch_size)


class PackRule:
    """Its batches have a sample for each piece of a document, which `columns` lays out."""

    size, part, sorts, repeats_own = None, None, False, True

    def __init__(self, options: Pack, given: Arguments, rows: int) -> None:
        self._options, self._given, self._rows, self._names = options, given, rows, options._names
        arrays = {n: f for n, f in (given.fields or {}).items() if isinstance(f, Array)}
        listed = {name: Listed.of(array) for name, array in arrays.items()}
        self._fields = given.fields and {**given.fields, **listed}
        self._tokens = [Tokens(n, arrays.get(n), n in options.also) for n in self._names]
        self._pool = options.pool or max(_POOL_BATCHES, _POOL_TOKENS // (rows * options.length))
        self.capacity = self._pool * rows * options.length
        self.description = (
            f"Pack({options.field!r}, length={options.length}, too_long={options.too_long!r}, "
            f"pool={self._pool}), batch_size={rows}, last_batch={given.last_batch!r}"
        )

    def pool_bytes(self, sample: float) -> int:
        return self.capacity * len(self._names) * 8

    def measured(self, samples: Samples) -> tuple[Samples, Lengths, Faults]:
        dicts, faults = sample_dicts(self._fields, samples)
        lengths, sizes = np.zeros((2, len(samples)), np.int64)
        for tokens in self._tokens:
            arrays, problems = tokens.read(dicts)
            counts = np.array(list(map(len, arrays)))
            if tokens.name == self._options.field:
                lengths, unfit = counts, self._too_long(counts)
            else:
                unfit = self._out_of_step(tokens.name, counts, lengths)
            for row, problem in (unfit | problems).items():
                faults.setdefault(row, samples.error(row, f"{problem}."))
            for document, array in zip(dicts, arrays, strict=True):
                document[tokens.name] = array
            sizes += [array.nbytes for array in arrays]
        for name in set().union(*dicts).difference(self._names, samples.metadata):
            sizes += [measured_bytes(document.get(name)) for document in dicts]
        lengths[list(faults)] = 0
        held = replace(
            Samples.blank(_PLACE, len(samples)),
            key=samples.key.astype(object),
            url=samples.url,
            source=samples.source,
        )
        held.detail.fill(Documents(dicts=dicts))
        held.offset[:, 0], held.size[:, 0] = np.arange(len(samples)), sizes
        return held, lengths.astype(np.float64), faults

    def weights(self, lengths: Lengths) -> Ints:
        return np.maximum(lengths, 1).astype(np.int64)

    def cut(self, samples: Samples, lengths: Lengths, is_last: bool, seed: int | None) -> Cut:
        width, tokens = self._options.length, lengths.astype(np.int64)
        originals = copies.originals(samples)
        turns = copies.turns(originals)
        if is_last:
            used, fit = len(samples), best_fit(tokens, width, turns)
        else:
            used, fit = filled(tokens, width, self._pool * self._rows, turns)
        for fault in samples[:used].faults().values():
            raise fault
        rows = _places(fit, originals[:used], seed)[fit.rows]
        heights, slots = self._heights(fit.height, is_last)
        tops = np.cumsum([0, *heights])  # the first row of each batch
        order = np.argsort(rows, kind="stable")[: np.count_nonzero(rows < tops[-1])]
        numbers, starts, stops, rows = (column[order] for column in (*fit[:3], rows))
        sizes = np.diff(rows.searchsorted(tops))
        pieces = samples[numbers]
        pieces.size[:, 0] = pieces.size[:, 0] // np.maximum(tokens[numbers], 1) * (stops - starts)
        pieces.offset[:, 1:] = np.stack([starts, stops, rows - tops[:-1].repeat(sizes)], axis=1)
        return Cut(used, pieces, sizes.tolist(), slots)

    def columns(self, pieces: Samples, height: int, metadata: bool) -> dict[str, Any]:
        """The batch of `height` rows that these pieces make."""
        options, (numbers, starts, stops, in_rows) = self._options, pieces.offset.T
        details = zip(pieces.detail.tolist(), numbers.tolist(), strict=True)
        documents = [detail.dicts[number] for detail, number in details]
        rows = Rows(starts, stops, in_rows, height, options.length)
        columns: dict[str, Any] = {}
        for tokens in self._tokens:
            arrays = [document[tokens.name] for document in documents]
            fill = {options.field: options.fill, options.labels: IGNORED}.get(tokens.name, 0)
            columns[tokens.name] = rows.packed(arrays, fill, self._dtype(tokens, arrays))
        if options.labels is not None:
            columns[options.labels].flat[rows.bounds[:-1]] = IGNORED
        added: dict[str, Any] = {
            f"{options.field}_positions": rows.positions(),
            f"{options.field}_segments": rows.segments(),
            f"{options.field}_cu_seqlens": rows.bounds,
        }
        known = {*columns, *pieces.metadata}
        for name in dict.fromkeys(itertools.chain.from_iterable(documents)):
            if name not in known:
                columns[name] = rows.of([document.get(name) for document in documents])
        if metadata:
            added["__key__"] = rows.of(pieces.keys())
            added["__url__"] = rows.of(pieces.url.tolist())
            if pieces.source is not None:
                added["__source__"] = rows.of(pieces.source.tolist())
            added["__valid__"] = np.array(list(map(bool, added["__key__"])))
        return columns | added

    def _too_long(self, lengths: Ints) -> dict[int, str]:
        most = self._options.length
        rows = np.flatnonzero(lengths > most).tolist() if self._options.too_long == "error" else []
        cure = 'Raise length=, or pass too_long="split"'
        return {n: f"its {lengths[n]:,} tokens do not fit a row of {most:,}. {cure}" for n in rows}

    def _out_of_step(self, name: str, counts: Ints, lengths: Ints) -> dict[int, str]:
        field, rows = self._options.field, np.flatnonzero(counts != lengths).tolist()
        return {
            n: f"it has {lengths[n]:,} of {field!r}, and {counts[n]:,} of {name!r}" for n in rows
        }

    def _heights(self, rows: int, is_last: bool) -> tuple[list[int], list[int]]:
        """For each batch, how many of these rows it takes, and how many it has with padding."""
        size, last_batch = self._rows, self._given.last_batch
        count, rest = divmod(rows, size)
        whole = [size] * count
        if rest and not is_last:  # the rows that stay empty are shared out
            return [(rows + n) // (count + 1) for n in range(count + 1)], [*whole, size]
        if rest and last_batch != "drop":
            return [*whole, rest], [*whole, size if last_batch == "pad" else rest]
        return whole, whole

    def _dtype(self, tokens: Tokens, arrays: list[NDArray[Any]]) -> Any:
        if tokens.field and tokens.field.dtype and tokens.name != self._options.labels:
            return np.dtype(tokens.field.dtype)
        given = {array.dtype for array in arrays if len(array)} if tokens.takes_floats else set()
        is_whole = all(dtype.kind in "iu" for dtype in given)
        return np.dtype("int64" if is_whole else np.result_type(*given).name)


def _places(fit: Pieces, originals: Ints, seed: int | None) -> Ints:
    """Where each row comes among the pool's."""
    firsts = np.full(fit.height, len(originals))
    np.minimum.at(firsts, fit.rows, fit.documents)
    order = np.array(order_of(firsts.tolist(), seed))
    if seed is not None:
        leaders = fit.documents[np.unique(fit.rows, return_index=True)[1]]
        order = order[copies.apart(leaders[order], originals)]
    return np.argsort(order)
