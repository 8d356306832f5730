"""Without a batch size, samples travel in runs, and the trainer is handed them one by one."""

import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamloader.batching.plan import Progress
from streamloader.order.hashing import Ints
from streamloader.samples.table import Samples

Sample = dict[str, Any]
Finish = Callable[[int, Sample], None]  # given a row and its sample, on the trainer's thread

_NAMES = ("__key__", "__url__")

_handouts: "weakref.WeakSet[GroupIterator]" = weakref.WeakSet()


class GroupIterator:
    """What delivering a sample means is worked out only when someone asks, from `given`."""

    def __init__(
        self,
        dicts: list[Sample],
        finish: Finish | None,
        sizes: Ints,
        after: Callable[[int], Progress],
    ) -> None:
        self.after = after  # so many samples
        self.given_at = time.perf_counter()
        self.finishing = 0.0  # seconds of the trainer's thread, since someone last reset this
        self._finish, self._sizes = finish, sizes
        self._left: deque[Any] = deque(dicts if finish is None else enumerate(dicts))
        self._pop = self._left.popleft
        _handouts.add(self)

    @property
    def given(self) -> int:
        return len(self._sizes) - len(self._left)

    def size(self, start: int, stop: int) -> int:
        """Of some of the samples, encoded."""
        return int(np.maximum(self._sizes[start:stop], 0).sum())

    def take(self) -> Sample | None:
        """None once all are given, or once it is dropped."""
        finish = self._finish
        try:
            taken = self._pop()
        except IndexError:
            self.drop()
            return None
        if finish is None:
            self.given_at = time.perf_counter()
            return taken  # type: ignore[no-any-return]
        try:
            started = time.perf_counter()
            finish(*taken)
            self.given_at = time.perf_counter()
        except BaseException:
            self._left.appendleft(taken)  # an interrupt loses nothing
            raise
        self.finishing += self.given_at - started
        return taken[1]  # type: ignore[no-any-return]

    def drop(self) -> None:
        """Lets go of the fetched bytes. Takes no lock, so a finalizer may call it."""
        # In this order, so that `take` never finds a sample and nothing to finish it with.
        self._pop = deque[Any]().popleft
        self._finish = None


def _drop_all() -> None:
    """A forked child must be refused at once, and asking for its id would slow every sample."""
    for handout in list(_handouts):
        handout.drop()


os.register_at_fork(after_in_child=_drop_all)


def named(keys: Sequence[str], urls: Sequence[str]) -> list[Sample]:
    """How webdataset's dicts begin."""
    local = {url for url in set(urls) if url.startswith("/")}
    return [
        {"__key__": key, "__url__": url, "__local_path__": url}
        if url in local
        else {"__key__": key, "__url__": url}
        for key, url in zip(keys, urls, strict=True)
    ]


def named_with(
    keys: Sequence[str], urls: Sequence[str], columns: Mapping[str, Iterable[Any]]
) -> list[Sample]:
    """`named`, and then `add_columns`. A dict that is made whole costs less."""
    pairs = list(columns.items())
    if len(pairs) < 2 or not all(url.startswith("/") for url in set(urls)):
        add_columns(dicts := named(keys, urls), columns)
        return dicts
    (first, firsts), (second, seconds), *others = pairs
    dicts = [
        {"__key__": key, "__url__": url, "__local_path__": url, first: one, second: two}
        for key, url, one, two in zip(keys, urls, firsts, seconds, strict=True)
    ]
    add_columns(dicts, dict(others))
    return dicts


def add_columns(dicts: list[Sample], columns: Mapping[str, Iterable[Any]]) -> None:
    for name, column in columns.items():
        for sample, value in zip(dicts, column, strict=True):
            sample[name] = value


def add_values(dicts: list[Sample], values: list[Sample], fields: Iterable[str]) -> None:
    """`values` are samples as stages see them. Fields come first, as they do in a batch."""
    for sample, own in zip(dicts, values, strict=True):
        for name in (*fields, *own):
            if name in own and name not in _NAMES:
                sample.setdefault(name, own[name])


def copying(samples: Samples) -> Finish:
    """Copies a sample's members only as it is taken, into the memory that the last has just left.

    That memory is still in the processor's cache. The samples must have no details.
    """
    members = [(one[0], *samples.spans(one)) for one in sorted(samples.selectors)]
    memory = samples.memory()

    def finish(row: int, sample: Sample) -> None:
        for extension, starts, ends in members:
            if starts[row] <= ends[row]:
                sample[extension] = memory[starts[row] : ends[row]]

    return finish


def alone(batch: Mapping[str, Any]) -> Sample:
    """A batch of one as webdataset's dict."""
    (sample,) = named(batch["__key__"], batch["__url__"]) if "__key__" in batch else [{}]
    for name, column in batch.items():
        sample.setdefault(name, column[0])
    if bool(sample.get("__valid__")):
        del sample["__valid__"]
    return sample
