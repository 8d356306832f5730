"""What every kind of dataset becomes when a loader opens it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from streamloader.order.delay import MAX_WINDOW
from streamloader.order.indexed import default_window
from streamloader.pipeline.settings import Settings
from streamloader.runtime.ranks import Ranks
from streamloader.samples.table import Samples

if TYPE_CHECKING:
    from streamloader.reading.memory import FetchBuffers, MemoryNeed
    from streamloader.runtime.loop_thread import LoopThread
    from streamloader.storage.files import File
    from streamloader.storage.stores import Stores

INDEXED, STREAMED = "indexed", "streamed"

# A frozen value of the source's own that says how far it has been read. Its `cycle` counts passes.
Position = Any


@dataclass(frozen=True)
class Context:
    """What a dataset is opened with."""

    stores: "Stores"
    thread: "LoopThread"
    ranks: Ranks
    settings: Settings
    seed: int  # this dataset's own
    fraction: float  # of the loader's samples that come from this dataset
    mode: str | None  # that of a loaded state

    def window(self, samples: int, size: int) -> int:
        """In samples, given that `samples` of them take `size` bytes."""
        if self.settings.shuffle is not True:
            return 1
        if self.settings.shuffle_window is None:
            return default_window(samples, size, self.fraction)
        return min(max(round(self.settings.shuffle_window * self.fraction), 1), MAX_WINDOW)


class Stream(Protocol):
    """One rank's samples from some position on."""

    @property
    def position(self) -> Position: ...

    @property
    def fill(self) -> float:
        """How much of what it is fetching has arrived."""

    async def take(self, count: int) -> list[Samples]:
        """The next `count` samples, in parts; fewer only at the end."""

    def take_skips(self) -> list[Exception]:
        """Damage that it has passed over since the last call, and that took up no row."""

    async def filler(self) -> Samples:
        """One sample, for a rank that has none left for the last batch of a pass."""

    async def finish(self) -> None:
        """Checks whatever can be checked only at the end of a pass."""

    async def close(self) -> None: ...


class Source(Protocol):
    mode: str
    how: str  # why it is read in this mode
    files: Sequence["File"]
    length: int | None  # samples in a pass, over all ranks
    why_no_length: str  # and what to do about it
    portable: bool  # whether a position is the same on every rank, and `skip` can move it
    extensions: Sequence[str]  # those known in advance
    window: int
    identity: dict[str, Any]  # of the content, wherever it lies
    demand: "MemoryNeed"

    def start(self, cycle: int) -> Position:
        """The beginning of a pass."""

    def skip(self, position: Position, rows: int) -> Position:
        """Where every rank is `rows` samples later. Unless it is portable, `rows` is 0."""

    def jump(self, epoch: int, rows: int) -> Position:
        """Where to begin `epoch` from nothing, when earlier ones took `rows` from each rank."""

    def stream(self, position: Position, endless: bool, supply: "FetchBuffers") -> Stream: ...

    async def spares(self, seed: int, count: int, supply: "FetchBuffers") -> Samples | None:
        """Up to `count` samples that follow from `seed` alone, to stand in for bad ones."""

    def dump(self, position: Position) -> dict[str, Any]: ...

    def parse(self, saved: dict[str, Any]) -> Position:
        """Raises ValueError, TypeError or LookupError for anything that `dump` cannot give."""

    async def close(self) -> None: ...


class Incomparable(Exception):
    """Why a state cannot serve, though the data may be the same. It follows the data's name."""


@runtime_checkable
class Movable(Protocol):
    """A source whose identity depends on the way that its data is reached."""

    def identity_beside(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its identity, had it been reached as `saved` was. Raises `Incomparable`."""


class Dataset(ABC):
    """Names data, and holds nothing open. Make one with `shards`, `mix` and their like."""

    @abstractmethod
    def _parts(self) -> list[tuple["Leaf", float]]:
        """The plain datasets in this one, with their shares of its samples."""


class Leaf(Dataset):
    def _parts(self) -> list[tuple["Leaf", float]]:
        return [(self, 1.0)]

    def _check(self, settings: Settings) -> None:
        """Raises if it cannot be read with these settings, whatever the data."""

    @abstractmethod
    async def _open(self, context: Context) -> Source: ...
