"""What every kind of dataset becomes when a loader opens it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..order.delay import MAX_WINDOW
from ..order.indexed import Shuffle, default_window
from ..pipeline.memory import Demand, Supply
from ..ranks import Ranks
from ..samples import Samples, Selector
from ..storage.files import File
from ..storage.stores import Stores

INDEXED, STREAMED = "indexed", "streamed"

# A frozen value of the source's own: how far it has been read.
Position = Any


@dataclass(frozen=True)
class Context:
    """What a dataset is opened with."""

    stores: Stores
    ranks: Ranks
    selectors: tuple[Selector, ...] | None  # None for every extension
    shuffle: Shuffle
    shuffle_window: int | None
    seed: int
    batch_size: int
    fraction: float  # of the loader's samples that come from this dataset
    progress: bool | None
    mode: str | None  # that of a loaded state

    def window(self, samples: int, size: int) -> int:
        """In samples, given that `samples` of them take `size` bytes."""
        if self.shuffle is not True:
            return 1
        if self.shuffle_window is None:
            return default_window(samples, size, self.fraction)
        return min(max(round(self.shuffle_window * self.fraction), 1), MAX_WINDOW)


class Stream(Protocol):
    """One rank's samples from some position on."""

    @property
    def position(self) -> Position: ...

    async def take(self, count: int) -> list[Samples]:
        """The next `count` samples, in parts; fewer only at the end."""

    async def has_more(self) -> bool: ...

    async def finish(self) -> None:
        """Checks whatever can be checked only at the end of a pass."""

    async def close(self) -> None: ...


class Source(Protocol):
    mode: str
    files: Sequence[File]
    length: int | None  # samples in a pass, over all ranks
    extensions: Sequence[str]  # those known in advance
    window: int
    identity: dict[str, Any]  # of the content, wherever it lies
    demand: Demand
    how: str  # why it is read in this mode

    def start(self, cycle: int) -> Position:
        """The beginning of a pass."""

    def skip(self, position: Position, rows: int) -> Position:
        """Where every rank is `rows` samples later, if that is known without reading."""

    def jump(self, epoch: int, rows: int) -> Position:
        """Where to begin `epoch` from nothing, when earlier ones took `rows` from each rank."""

    def stream(self, position: Position, endless: bool, supply: Supply) -> Stream: ...

    async def filler(self, cycle: int, supply: Supply) -> Samples:
        """One sample, for a rank that has none left for the last batch of a pass."""

    def dump(self, position: Position) -> dict[str, Any]: ...

    def parse(self, saved: dict[str, Any]) -> Position:
        """Raises ValueError, TypeError or LookupError for anything that `dump` cannot give."""


class Dataset(ABC):
    """Names data, and holds nothing open. Make one with `shards` or `mix`."""

    @abstractmethod
    def _parts(self) -> list[tuple["Leaf", float]]:
        """The plain datasets in this one, with their shares of its samples."""


class Leaf(Dataset):
    def _parts(self) -> list[tuple["Leaf", float]]:
        return [(self, 1.0)]

    @abstractmethod
    async def _open(self, context: Context) -> Source: ...
