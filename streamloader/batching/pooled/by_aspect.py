"""Batches of pictures of like shape, for an `Image` whose size is `AspectBuckets`."""

import zlib
from collections.abc import Mapping

import numpy as np

from streamloader.fields.field import Field, for_fields
from streamloader.fields.image.field import Image
from streamloader.order.hashing import Ints
from streamloader.samples.table import Faults, Samples
from streamloader.stages.sample_dicts import sample_dicts

from . import copies
from .rule import Arguments, Cut, Lengths, filled_in, order_of

_PART_BATCHES, _PART_SAMPLES = 16, 512  # a pool is cut in parts, of at least so many of each


def bucketed(fields: Mapping[str, Field] | None) -> dict[str, Image]:
    """The fields that have `AspectBuckets`."""
    return {n: f for n, f in (fields or {}).items() if isinstance(f, Image) and f.buckets}


class AspectRule:
    """A bucket that holds enough pictures gives a batch, and the others wait for the next part.

    A sample's length is its picture's width over its height. The first bucketed field decides.
    """

    sorts, repeats_own = True, True

    def __init__(self, given: Arguments) -> None:
        (name, field), *others = bucketed(given.fields).items()
        assert field.buckets is not None
        for other, its in others:
            if its.buckets != field.buckets:
                raise ValueError(
                    f"Fields {name!r} and {other!r} have different AspectBuckets, and a batch has "
                    "one bucket. Give both the same, or one a fixed size."
                )
        self._name, self._field, self._buckets, self._given = name, field, field.buckets, given
        self.size, pool, shapes = given.batch_size or 1, field.buckets.pool, field.buckets.shapes
        self.capacity = pool * self.size
        self.part = max(_PART_BATCHES, _PART_SAMPLES // self.size) * self.size
        self.description = (
            f"AspectBuckets({len(shapes)} sizes of checksum {zlib.crc32(repr(shapes).encode())}, "
            f"pool={pool}) of {name!r}{'' if field.turns else ' as stored'}, "
            f"batch_size={given.batch_size}, last_batch={given.last_batch!r}"
        )

    def pool_bytes(self, sample: float) -> int:
        waiting = len(self._buckets.shapes) * (self.size - 1) // 2  # on average
        return int(min(self.part + waiting, self.capacity) * sample)

    def measured(self, samples: Samples) -> tuple[Samples, Lengths, Faults]:
        from streamloader.fields.image.sizes import upright_sizes  # which imports Pillow

        width, height = upright_sizes(self._field, self._pictures(samples)).T
        with np.errstate(invalid="ignore"):
            return samples, width / height, {}

    def weights(self, lengths: Lengths) -> Ints:
        return np.ones(len(lengths), np.int64)

    def cut(self, samples: Samples, lengths: Lengths, is_last: bool, seed: int | None) -> Cut:
        used, size, last_batch = len(samples), self.size, self._given.last_batch
        if is_last and last_batch == "drop":
            lengths = lengths[: used - used % size]
        places = self._buckets._nearest(ratios := filled_in(lengths, 1))
        originals = copies.originals(samples)
        has_copies = bool((originals != np.arange(used)).any())
        if is_last:
            order = np.argsort(ratios, kind="stable")
            if has_copies and len(order) and not len(order) % size:
                # Only two at a time, since to part many would crop some to far shapes.
                pairs = originals + copies.turns(originals) // 2 * len(originals)
                order = np.concatenate(self._dealt(order, np.unique_inverse(pairs)[1]))
            places[order] = _regrouped(places[order], size)
        rows, start = np.argsort(places, kind="stable"), 0
        batches, rests = [], []
        for count in np.bincount(places).tolist():
            whole = start + count - count % size
            own = rows[start:whole]
            batches += self._dealt(own, originals) if has_copies else list(own.reshape(-1, size))
            rests.append(rows[whole : (start := start + count)])
        batches = [batches[n] for n in order_of([int(batch[0]) for batch in batches], seed)]
        waiting = np.sort(np.concatenate([rows[:0], *rests]))
        if is_last and len(waiting):
            batches, waiting = [*batches, waiting], waiting[:0]
        sizes = list(map(len, batches))
        slots = [size] * len(sizes) if last_batch == "pad" else sizes
        buckets = [self._buckets.shapes[places[batch[0]]] for batch in batches]
        chosen = samples[np.concatenate([rows[:0], *batches])]
        return Cut(used, chosen, sizes, slots, buckets, waiting)

    def _dealt(self, rows: Ints, originals: Ints) -> list[Ints]:
        return list(copies.dealt(rows, originals, len(rows) // self.size, lambda _: self.size))

    def _pictures(self, samples: Samples) -> Samples:
        """The samples with the member that decides, as any `Map` has left it."""
        name, field = self._name, self._field
        if not (self._given.has_maps or field.reads_pattern):
            return for_fields(self._given.fields or {}, samples)
        contents = [sample.get(name) for sample in sample_dicts({name: field}, samples)[0]]
        if field.reads_pattern:
            contents = [some[0] if some else None for some in contents]
        blank = Samples.blank((field.selector,), len(samples))
        return blank.replaced(field.selector, dict(enumerate(contents)))


def _regrouped(ordered: Ints, size: int) -> Ints:
    """The buckets of pictures that are sorted by shape, once all but one hold whole batches.

    They are cut into batches in that order, and each batch takes the bucket of its middle picture.
    A short batch goes wherever the pictures then move the least.
    """
    count, rest = divmod(len(ordered), size)
    # The whole batches that would come before the short one, the short one, and those after it.
    starts = np.arange(count + 1) * size
    before = ordered[: count * size].reshape(count, size)
    short = ordered[starts[:, None] + np.arange(rest)]
    after = ordered[rest:].reshape(count, size)
    moves = (
        np.append(0, _moves(before).cumsum())
        + _moves(short)
        + np.append(_moves(after)[::-1].cumsum()[::-1], 0)
    )
    at = int(moves.argmin())
    chosen = before[:at], short[at : at + 1], after[at:]
    return np.concatenate([_middles(some).repeat(some.shape[1]) for some in chosen])


def _middles(batches: Ints) -> Ints:
    middle = batches.shape[1] // 2
    return batches[:, middle : middle + 1]


def _moves(batches: Ints) -> Ints:
    """For each batch, by how many buckets its pictures move in all."""
    moves: Ints = np.abs(batches - _middles(batches)).sum(axis=1)
    return moves
