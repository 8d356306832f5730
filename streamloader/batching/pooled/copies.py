"""Keeps apart the copies of a sample, which a pool has if it spans two passes over a dataset."""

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
