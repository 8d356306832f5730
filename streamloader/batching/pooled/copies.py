"""Keeps apart the copies of a sample, which a pool has if it spans two passes over a dataset."""

import collections
import heapq
import itertools
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from streamloader.order.hashing import Ints
from streamloader.samples.table import Samples


def originals(samples: Samples) -> Ints:
    """For each sample, the row of the first that has its URL and key."""
    keys = samples.key.tolist()
    if len(set(keys)) == len(keys):
        return np.arange(len(keys))
    firsts: dict[tuple[str, bytes], int] = {}
    names = zip(samples.url.tolist(), keys, strict=True)
    return np.array([firsts.setdefault(name, row) for row, name in enumerate(names)], np.int64)


def turns(originals: Ints) -> Ints:
    """For each sample, how many of its copies come before it."""
    order = np.argsort(originals, kind="stable")
    ordered, turns = originals[order], np.empty_like(originals)
    turns[order] = np.arange(len(order)) - ordered.searchsorted(ordered)
    return turns


def apart(leaders: Ints, originals: Ints) -> Ints:
    """A new order for shuffled groups, each of which goes by one of its samples, its leader.

    Of a sample's three copies, each comes in its own third of the pool.
    """
    places = np.arange(len(leaders)) / len(leaders)
    times = (turns(originals)[leaders] + places) / np.bincount(originals)[originals[leaders]]
    return np.argsort(times, kind="stable")


def dealt(rows: Ints, originals: Ints, count: int, size: Callable[[int], int]) -> Iterator[Ints]:
    """The rows in about `count` batches, each of the first that are left, but for copies.

    A batch has one copy of a sample, or its share if there are more copies than batches. `size`
    gives a batch's, from the first row that is left. If all are equal, and `count` of them hold
    all rows exactly, every batch is whole.
    """
    # Copies stand in lines, of which a batch takes only the head. No line is longer than `count`.
    originals, lines = originals[rows], collections.defaultdict[Hashable, list[int]](list)
    numbers = turns(originals) % -(-np.bincount(originals)[originals] // max(count, 1))
    line_of = [lines[name] for name in zip(originals.tolist(), numbers.tolist(), strict=True)]
    for at in reversed(range(len(rows))):
        line_of[at].append(at)
    heads: list[int] = []  # a heap, which may still have some that are taken
    due = collections.defaultdict[int, list[int]](list)  # by batch: those that can wait no longer
    taken, moved = set[int](), list(lines.values())
    for number in itertools.count():
        for line in filter(None, moved):
            heapq.heappush(heads, line[-1])
            due[max(count - len(line), number)] += line[-1:] if len(line) > 1 else []
        while heads and heads[0] in taken:
            heapq.heappop(heads)
        if not heads:
            return
        room = size(int(rows[heads[0]]))
        batch = set([at for at in due.pop(number, ()) if at not in taken][:room])
        while heads and len(batch) < room:
            if (at := heapq.heappop(heads)) not in taken:
                batch.add(at)
        taken |= batch
        moved = [line_of[at] for at in sorted(batch)]
        yield rows[[line.pop() for line in moved]]
