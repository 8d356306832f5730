"""Samples that the user's own Python makes, as a dataset."""

import inspect
import pickle
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from streamloader.order.indexed import Shuffle
from streamloader.runtime import arguments
from streamloader.runtime.workers.choice import check_workers
from streamloader.sources.dataset import Dataset, Leaf
from streamloader.sources.source import Context, Source

from .user_code import UserCode


@dataclass(frozen=True, eq=False)
class External(UserCode, Leaf):
    """What `external` makes."""

    length: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by cloudpickle, so that a lambda reaches a spawned process too."""
        import cloudpickle

        if self.claim.locked():
            raise TypeError(f"{self.name} cannot be pickled: its iterator has been read from.")
        return _unpickled, (cloudpickle.dumps(self.fn), self.length, self.workers, self.processes)

    def _check(self, shuffle: Shuffle) -> None:
        if self.length is None and shuffle == "full":
            raise ValueError(f'shuffle="full" needs a length, and {self.name} has none.')

    async def _open(self, context: Context) -> Source:
        if self.length is None:
            from .streamed import StreamedExternal

            return StreamedExternal(self, context)
        from .indexed import indexed_external

        return indexed_external(self, self.length, context)


def external(
    fn: Callable[..., Any] | Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]],
    *,
    length: int | None = None,
    workers: int = 1,
    processes: bool = False,
) -> Dataset:
    """Samples from Python. Each is a dict from extension to value, and is read like a tar's.

    Bytes stay as they are, `str` becomes UTF-8, ints decimal text, arrays npy, and floats, dicts
    and lists JSON. Numbers and lists that an `Array` field reads become npy. None is a missing
    member, and any other value is a TypeError. `__key__` names the sample.

    `info` gives the sample's place in the data, so shuffling, ranks and resuming do not change it.
    Once a function has raised StopIteration, it must do so for every later number.

    An iterable's `set_epoch` is called before each pass. If it has `state_dict` and
    `load_state_dict`, hand it over unread, and keep its state to plain data. A resume then checks
    256 samples, and reads the pass again from its beginning if they differ. A sync iterable that is
    still waiting a second after the loader is closed is left behind, with a warning.

    Args:
        fn: A plain or `async` function that makes sample number `info.idx_in_epoch`. `info` also
            has `idx_in_batch`, `iteration` and `epoch_idx`. Or a sync or async iterable, or a
            generator function without arguments, which must give the same order on every rank.
        length: The number of samples, which gives the function a uniform shuffle, a `len()` and
            elastic resume. Without it, StopIteration ends the epoch.
        workers: How many samples are made at once.
        processes: Runs the function in spawned processes, for work that holds the GIL.
    """
    if isinstance(fn, str | bytes | Mapping) or not (
        callable(fn) or isinstance(fn, Iterable | AsyncIterable)
    ):
        raise TypeError(
            f"external takes a function or an iterable of samples, not a {type(fn).__name__}."
        )
    workers = check_workers(fn, workers, processes)
    length = None if length is None else arguments.integer("length", length, 1, 2**62)
    dataset = External(fn, workers, processes, length)
    if dataset.is_iterable and (length is not None or workers > 1 or processes):
        raise ValueError(
            "An iterable can only be read in order, so length, workers and processes need a "
            "function, such as lambda info: data[info.idx_in_epoch]."
        )
    if dataset.is_generator_function:
        _check_call(dataset, (), "is a generator function, so it is called without arguments")
    elif dataset.is_called:
        _check_call(dataset, (None,), "is called with one argument, info")
    return dataset


def _check_call(dataset: External, given: tuple[Any, ...], rule: str) -> None:
    if not dataset.takes(*given):
        raise TypeError(f"{dataset.name} {rule}, but it takes {inspect.signature(dataset.fn)}.")


def _unpickled(fn: bytes, length: int | None, workers: int, processes: bool) -> Dataset:
    return external(pickle.loads(fn), length=length, workers=workers, processes=processes)
