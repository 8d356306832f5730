"""The function or iterable that a user gives to `external`, and what it is told."""

import inspect
import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SampleInfo:
    """Which sample to make. `idx_in_epoch == iteration * batch_size + idx_in_batch`, as in DALI.

    The three say where the sample stands in the unshuffled data, not where it is delivered, so
    neither shuffling, the ranks nor a resume changes them.
    """

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int  # which pass over this dataset


@dataclass(frozen=True, eq=False)
class UserCode:
    """A function or an iterable of samples, and how it is to be run."""

    fn: Any
    workers: int
    processes: bool
    # Taken for good by whoever begins to read an iterator.
    claim: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    @property
    def name(self) -> str:
        return f"external({getattr(self.fn, '__name__', type(self.fn).__name__)})"

    @property
    def is_called(self) -> bool:
        """Whether it is a function. An iterable that takes no `info`, as a `Loader`, is none."""
        is_both = callable(self.fn) and isinstance(self.fn, Iterable | AsyncIterable)
        return self.takes(None) if is_both else callable(self.fn)

    def takes(self, *given: Any) -> bool:
        """Whether it can be called with these, as far as can be told."""
        try:
            signature = inspect.signature(self.fn)
        except (TypeError, ValueError):
            return True
        try:
            signature.bind(*given)
        except TypeError:
            return False
        return True

    @property
    def is_generator_function(self) -> bool:
        forms = (self.fn, type(self.fn).__call__) if self.is_called else ()
        return any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms)

    @property
    def is_iterable(self) -> bool:
        return self.is_generator_function or not self.is_called

    @property
    def is_one_shot(self) -> bool:
        return not self.is_called and isinstance(self.fn, Iterator | AsyncIterator)
