"""The shuffle of data that states its own blocks, such as row groups, which are dear to enter.

1. Neighbouring blocks share a *parent*, which is dear to open. They are cut into *pieces*, and
   those are shuffled and dealt into *rounds*, of as many as may be open at once.
2. The blocks of a round are shuffled. Each rank gets an equal stretch of the result.
3. A rank's blocks go in *bundles*, whose samples are shuffled together. Blocks that are too long
   for that take turns instead, each with its next *part*, so that all are read from their starts.
"""

from dataclasses import dataclass, replace

import numpy as np

from .hashing import Ints, hashed, key, permuted

_TIME_BITS = 30


@dataclass(frozen=True, eq=False)
class Blocks:
    """Blocks of consecutive samples."""

    bounds: Ints  # the first sample of each, and then the count of all
    parents: Ints  # of each, in rising order
    most_open: int  # parents
    bundle: int  # in blocks; 0 if they are so short that the window parts their samples
    part: int = 0  # in samples, if a bundle's blocks take turns

    @property
    def is_one_bundle(self) -> bool:
        """Whether a rank's samples are all shuffled together, and so need no window."""
        return self.bundle >= len(self.parents) and not self.part

    def renumbered(self, bounds: Ints) -> "Blocks":
        """The same for a subset. Empty blocks stay, so that a bundle holds no more than it did."""
        return replace(self, bounds=bounds)


class Arrangement:
    """The samples of one pass, in the sequence that ranks take their stretches from."""

    def __init__(self, blocks: Blocks, seed: int, world_size: int) -> None:
        self._seed, self._bundle, self._part = seed, blocks.bundle, blocks.part
        self._latest_turns: tuple[tuple[int, int], tuple[Ints, Ints]] | None = None
        lengths = np.diff(blocks.bounds)
        rounds = _rounds(blocks, lengths, key(seed, "pieces"), world_size)
        order = np.lexsort((hashed(key(seed, "blocks"), np.arange(len(lengths))), rounds))
        self._firsts = blocks.bounds[order]
        self._starts = np.concatenate([[0], lengths[order].cumsum()])

    def samples(self, places: Ints, start: int, end: int) -> Ints:
        """Those at `places` of the sequence, within a rank's stretch from `start` to `end`."""
        if self._part:
            return self._at(self._in_turns(places, start, end))
        starts = self._starts
        if self._bundle:
            places, edges = places.copy(), np.append(starts[: -1 : self._bundle], starts[-1])
            edges = edges.clip(start, end)
            bundles = np.searchsorted(edges, places, "right") - 1
            for bundle in np.unique(bundles).tolist():
                mine, (low, high) = bundles == bundle, edges[bundle : bundle + 2].tolist()
                seed = key(self._seed, "bundle", low)
                places[mine] = low + permuted(seed, high - low, places[mine] - low)
        blocks = np.searchsorted(starts, places, "right") - 1
        within = places - starts[blocks]
        # Ranks that share a block each get samples from all over it.
        for block in set((np.searchsorted(starts, [start, end - 1], "right") - 1).tolist()):
            low, high = starts[block : block + 2].tolist()
            if (low < start or high > end) and (mine := blocks == block).any():
                within[mine] = permuted(key(self._seed, "shared", low), high - low, within[mine])
        return np.asarray(self._firsts[blocks] + within)

    def _at(self, places: Ints) -> Ints:
        blocks = np.searchsorted(self._starts, places, "right") - 1
        return np.asarray(self._firsts[blocks] + places - self._starts[blocks])

    def _in_turns(self, places: Ints, start: int, end: int) -> Ints:
        """The places that are read instead. A stretch's bundles have equally many blocks."""
        inside = self._starts[slice(*self._starts.searchsorted([start, end]))]
        bounds = np.unique(np.concatenate([[start], inside, [end]]))
        blocks = len(bounds) - 1
        count = -(-blocks // self._bundle)
        edges = np.arange(count + 1) * blocks // count
        bundles, moved = np.searchsorted(bounds[edges], places, "right") - 1, places.copy()
        for bundle in np.unique(bundles).tolist():
            firsts, starts = self._turns(bounds[edges[bundle] : edges[bundle + 1] + 1])
            mine = bundles == bundle
            turns = np.searchsorted(starts, places[mine], "right") - 1
            moved[mine] = firsts[turns] + places[mine] - starts[turns]
        return moved

    def _turns(self, bounds: Ints) -> tuple[Ints, Ints]:
        """The first place of each of a bundle's parts, as they take turns, and where each begins.

        A block's time is divided evenly among its parts, and each comes at random within its share.
        """
        bundle, latest = (int(bounds[0]), int(bounds[-1])), self._latest_turns
        if latest and latest[0] == bundle:
            return latest[1]
        counts = -(-np.diff(bounds) // self._part)
        nth = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        firsts = bounds[:-1].repeat(counts) + nth * self._part
        chance = hashed(key(self._seed, "turns"), firsts) >> np.uint64(64 - _TIME_BITS)
        times = ((nth << _TIME_BITS) + chance.astype(np.int64)) // counts.repeat(counts)
        order = np.argsort(times, kind="stable")
        lengths = np.diff(firsts, append=bounds[-1])[order]
        turns = firsts[order], bounds[0] + lengths.cumsum() - lengths
        self._latest_turns = bundle, turns
        return turns


def _rounds(blocks: Blocks, lengths: Ints, seed: int, world_size: int) -> Ints:
    """The round of each block. Every rank's stretch is very nearly whole rounds."""
    is_first = np.diff(blocks.parents, prepend=-1) != 0
    parents = int(is_first.sum())
    # Several ranks each get as many pieces as they may open, to see all kinds of sorted data.
    if world_size > 1 and (cuts := blocks.most_open * world_size - parents) > 0:
        is_first[:: -(-len(lengths) // cuts)] = True
    pieces, firsts = is_first.cumsum() - 1, np.flatnonzero(is_first)
    each = -(-len(firsts) // (world_size * blocks.most_open))
    order = np.argsort(hashed(seed, np.arange(len(firsts))), kind="stable")
    sizes = np.add.reduceat(lengths, firsts)[order]
    rounds = np.empty(len(firsts), np.int64)
    rounds[order] = (sizes.cumsum() - sizes) // -(-int(blocks.bounds[-1]) // (each * world_size))
    return np.asarray(rounds[pieces])
