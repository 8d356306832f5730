"""Without a batch size, samples travel in runs, and the trainer is handed them one by one."""

import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..samples import Samples
from .plan import Progress

Sample = dict[str, Any]
Build = Callable[[int], Sample]  # from a row's number, on the trainer's thread


class Handout:
    """What delivering a sample means is worked out only when someone asks, from `given`."""

    def __init__(
        self, build: Build, samples: Samples, after: Callable[[int], Progress], metadata: bool
    ) -> None:
        self._build: Build | None = build
        self._names = (samples.keys(), samples.url.tolist()) if metadata else None
        self._sizes = samples.size
        self._left = deque(range(len(samples)))
        self._process = os.getpid()
        self.after = after  # so many samples
        self.given_at = time.perf_counter()

    @property
    def given(self) -> int:
        return len(self._sizes) - len(self._left)

    def size(self, start: int, stop: int) -> int:
        """Of some of the samples, encoded."""
        return int(np.maximum(self._sizes[start:stop], 0).sum())

    def take(self) -> Sample | None:
        """None once all are given, once it is dropped, and in a forked child."""
        build = self._build
        if build is None or os.getpid() != self._process:
            return None
        try:
            row = self._left.popleft()
        except IndexError:
            self.drop()
            return None
        try:
            sample = build(row)
            if names := self._names:
                sample["__key__"] = names[0][row]
                sample["__url__"] = url = names[1][row]
                if url[:1] == "/":
                    sample["__local_path__"] = url
            self.given_at = time.perf_counter()
        except BaseException:
            self._left.appendleft(row)  # an interrupt loses nothing
            raise
        return sample

    def drop(self) -> None:
        """Lets go of the fetched bytes. Takes no lock, so a finalizer may call it."""
        self._build = None


def copying(samples: Samples) -> Build:
    """Copies each sample's members only as it is taken, into memory that the last has just left.

    For samples without details.
    """
    buffers, members = samples.buffer.tolist(), []
    for (extension,) in sorted(samples.selectors):
        offsets, sizes = samples.column((extension,))
        members.append((extension, offsets.tolist(), (offsets + sizes).tolist()))

    def build(row: int) -> Sample:
        view, sample = buffers[row].view, {}
        for extension, starts, ends in members:
            if (start := starts[row]) <= (end := ends[row]):
                sample[extension] = view[start:end].tobytes()
        return sample

    return build


def from_columns(
    columns: Mapping[str, Sequence[Any]], hand_over: Callable[[], None] | None
) -> Build:
    def build(row: int) -> Sample:
        if hand_over is not None:
            hand_over()
        return {name: column[row] for name, column in columns.items()}

    return build


def from_dicts(dicts: list[Sample], fields: Sequence[str]) -> Build:
    """From samples as stages see them. Fields come first, as they do in a batch."""
    dicts = [{name: one[name] for name in fields if name in one} | one for one in dicts]
    for one in dicts:
        one.pop("__key__", None)
        one.pop("__url__", None)
    return dicts.__getitem__


def alone(batch: Mapping[str, Any]) -> Sample:
    """A batch of one as webdataset's dict."""
    sample = {name: column[0] for name, column in batch.items()}
    if bool(sample.get("__valid__")):
        del sample["__valid__"]
    if "__url__" in sample and sample["__url__"].startswith("/"):
        sample["__local_path__"] = sample["__url__"]
    return sample
