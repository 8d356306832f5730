"""What every kind of dataset becomes when a loader opens it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from streamloader.order.delay import MAX_WINDOW
from streamloader.order.indexed import Shuffle, default_window
from streamloader.reading.buffers import FetchBuffers
from streamloader.reading.memory import MemoryNeed
from streamloader.runtime.ranks import Ranks
from streamloader.runtime.timer import Timer
from streamloader.samples.projection import Projection
from streamloader.samples.table import Samples
from streamloader.storage.files import File

if TYPE_CHECKING:
    from streamloader.runtime.loop_thread import LoopThread
    from streamloader.storage.stores import Stores

INDEXED, STREAMED = "indexed", "streamed"

# A frozen value of the source's own that says how far it has been read. Its `cycle` counts passes.
Position = Any
# Finds the members of samples that have left the shuffle window, where they lay whole. It blocks.
Parse = Callable[[Samples], Samples]

ALONE = -1  # the number of a dataset that began outside a mix


class Opening(NamedTuple):
    """What a dataset's order rests on, beside its content. A run keeps it through every change."""

    number: int  # which gives it a seed of its own
    fraction: float  # of the shuffle window
    name: str | None = None
    mode: str | None = None  # this and the next come from a state
    identity: Any = None


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a dataset is opened with."""

    stores: "Stores"
    thread: "LoopThread"
    ranks: Ranks
    projection: Projection
    shuffle: Shuffle
    shuffle_window: int | None
    batch_size: int  # samples in a usual batch, which a source should have ready soon
    skips_damage: bool
    shows_progress: bool | None
    memory: int | None
    seed: int  # this dataset's own
    fraction: float  # of the loader's samples that come from this dataset
    window_fraction: float = 1.0  # of the shuffle window, as it was when the dataset joined the run
    memory_fraction: float = 1.0  # of the memory, for its window and its part of the batches
    timer: Timer | None = None
    mode: str | None  # that of a loaded state
    identity: object = None  # that of a loaded state, which may rest on an earlier default
    # Shared by a mix's datasets. By seed: a place, its class names, and whether it is a list.
    classes: dict[int, tuple[str, Sequence[str], bool]] = field(default_factory=dict)

    def window(self, samples: int, size: int) -> int:
        """The shuffle window in samples, given that `samples` of them take `size` bytes."""
        if self.shuffle is not True:
            return 1
        if self.shuffle_window is None:
            return default_window(samples, size, self.window_fraction)
        return min(max(round(self.shuffle_window * self.window_fraction), 1), MAX_WINDOW)


@dataclass(frozen=True, kw_only=True)
class Description:
    """What is known of a source before any of its samples is read."""

    mode: str
    how: str  # why it is read in this mode
    identity: dict[str, Any]  # of the content, wherever it lies
    need: MemoryNeed
    files: Sequence[File] = ()
    extensions: Sequence[str] = ()  # those known in advance
    length: int | None = None  # samples in a pass, over all ranks
    why_no_length: str = ""  # and what to do about it
    parse: Parse | None = None

    @property
    def window(self) -> int:
        return self.need.window


class Cursor(Protocol):
    """The arithmetic of a source's positions, and their form in a saved state. No I/O."""

    @property
    def portable(self) -> bool:
        """Whether a position is the same on every rank, and `skip` can move it."""

    def start(self, cycle: int) -> Position:
        """The beginning of a pass."""

    def skip(self, position: Position, rows: int) -> Position:
        """Where every rank is `rows` samples later. Unless it is portable, `rows` is 0."""

    def dump(self, position: Position) -> dict[str, Any]: ...

    def parse(self, saved: dict[str, Any]) -> Position:
        """The inverse of `dump`. Raises ValueError, TypeError or LookupError for anything else."""


class Taken(NamedTuple):
    """Samples from a stream, in parts, and the position after any count of them from 1 up."""

    parts: list[Samples]
    after: Callable[[int], Position]


class Stream(Protocol):
    """One rank's samples from some position on."""

    @property
    def fill(self) -> float:
        """How much of what it is fetching has arrived."""

    def ready(self, most: int) -> int:
        """How many samples, up to `most`, `take` can give with no wait and no error."""

    async def take(self, count: int) -> Taken:
        """The next `count` samples; fewer only at the end."""

    def take_skips(self) -> list[Exception]:
        """Damage that it has passed over since the last call, and that took up no row."""

    async def filler(self) -> Samples:
        """One sample, for a rank that has none left for the last batch of a pass."""

    async def finish(self) -> None:
        """Checks whatever can be checked only at the end of a pass."""

    async def close(self) -> None: ...


class Source(Protocol):
    """An open dataset."""

    @property
    def description(self) -> Description: ...

    @property
    def cursor(self) -> Cursor: ...

    def stream(self, position: Position, endless: bool, buffers: FetchBuffers) -> Stream:
        """Its samples to the end of the pass; if `endless`, through all that follow too."""

    async def spares(self, seed: int, count: int, buffers: FetchBuffers) -> Samples | None:
        """Up to `count` samples that follow from `seed` alone, to stand in for bad ones."""

    async def close(self) -> None: ...


class Incomparable(Exception):
    """Why a state cannot serve, though the data may be the same. It follows the data's name."""


@runtime_checkable
class Movable(Protocol):
    """A source whose identity depends on the way that its data is reached."""

    def identity_beside(self, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its identity, had it been reached as `saved` was. Raises `Incomparable`."""
