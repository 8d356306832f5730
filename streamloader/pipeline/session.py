"""The trainer's side of a loader: which epoch comes next, and the delivery of its batches."""

import asyncio
import dataclasses
import logging
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from streamloader.batching.plan import Plan, Progress
from streamloader.devices.choice import framework_device
from streamloader.runtime import ranks
from streamloader.runtime.errors import CLOSED
from streamloader.sources.source import Dataset

from . import state
from .batch_decoder import Made
from .engine import Engine, PipelineParts
from .groups import GroupIterator, alone
from .prefetcher import Run
from .settings import Settings
from .stats import Meter, Stats

log = logging.getLogger("streamloader")

T = TypeVar("T")
Batch = dict[str, Any]

_LOOK_EVERY = 0.005  # seconds; counting a long queue costs more than taking a sample from it
_TURN_EVERY = 0.001  # seconds; a turn for other tasks costs more than a sample from a run does

_SUPERSEDED = (
    "This loop is over: a newer one has begun on the same loader, or its epoch or state was set. "
    "Make a second Loader to have two loops at once."
)
_FAILED = "This loop has ended with an error. Begin a new one."


class Session:
    """Begins at a loader's first use. Only the loader and its loops refer to it."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self.settings = settings
        self.ranks = ranks.find(settings.rank, settings.world_size)
        log.info("Rank %d of %d (%s).", *dataclasses.astuple(self.ranks))
        self.meter = Meter()
        self.engine = Engine(dataset, settings, self.ranks, self.meter)
        weakref.finalize(self, self.engine.thread.stop).atexit = False
        self.chosen: int | None = None  # the epoch that set_epoch asked for
        self._delivered_since_choice = False  # by a loop that was already under way
        self._progress: Progress | None = None
        self._pinned = True  # whether the next loop goes on from `_progress` itself
        self._epoch_start: Progress | None = None
        self._from_start = True  # whether the current loop sees its epoch whole
        self._epochs_ended = 0
        self._fill = self._next_look = 0.0
        self._run: Run | None = None
        self._onward = False  # whether the run goes on past the end of its epoch
        self._run_is_at: Progress | None = None  # the next epoch, if the run has gone on into it
        self._handout: GroupIterator | None = None
        self._settled = 0  # its samples that the progress and the meter know of
        self._settling = threading.RLock()  # any thread may ask for the state or the statistics

    @property
    def has_position(self) -> bool:
        """Whether a loop has begun, or a state was loaded."""
        return self._progress is not None

    def plan(self) -> Plan:
        return self.engine.plan or self._call(self.engine.open).result()

    def prepare(self) -> Future[PipelineParts]:
        """Call on the trainer's thread, whose current device counts."""
        device = framework_device()
        return self._call(lambda: self.engine.prepare(device))

    def state(self) -> dict[str, Any]:
        plan = self.plan()
        self._settle()
        if self._progress is not None and (self.chosen is None or self._delivered_since_choice):
            return state.dump(plan, self._progress)
        return state.dump(plan, self._next(plan))

    def choose(self, epoch: int | None) -> None:
        self._settle()
        self.chosen, self._delivered_since_choice = epoch, False

    def load(self, given: object) -> None:
        saved = state.own(given, self.ranks)
        modes = state.modes(saved)
        plan = self._call(lambda: self.engine.open(modes)).result()
        progress = state.parse(saved, plan)
        self._stop_run()
        self.engine.adopt(plan)
        self._progress, self._pinned, self.chosen, self._epoch_start = progress, True, None, None

    def stats(self) -> Stats:
        self._settle()
        return self.meter.report(dataclasses.asdict(self.engine.stores.counters))

    def begin(self, outfit: PipelineParts) -> tuple[Run, bool]:
        """Starts the next epoch. Also tells whether it may turn out to have ended already."""
        plan = self.plan()
        self._settle()
        start = self._next(plan)
        may_be_over = self.chosen is None and start.batch > 0
        if self._run is None or start != self._run_is_at:
            self._stop_run()
            # A first pass may be the only one, so nothing is fetched beyond it.
            self._onward = plan.endless or (self._epochs_ended > 0 and plan.length is not None)
            self._run = self.engine.start(outfit, start, self._onward)
        self._progress, self._pinned, self.chosen, self._run_is_at = start, False, None, None
        self._from_start = start.batch == 0
        if self._from_start:
            self._epoch_start = start
        self.meter.began()
        return self._run, may_be_over

    def take(self, run: Run, asked_at: float) -> tuple[Batch | None, bool]:
        """Call after a wait on the run's channel. Also tells whether the epoch has ended.

        For a run of samples it gives no batch, and the run has a new handout.
        """
        self._settle()
        if asked_at >= self._next_look:
            self._fill, self._next_look = run.channel.fill, asked_at + _LOOK_EVERY
        # A run leaves the channel only once it is in hand, so that an interrupt cannot lose it.
        if isinstance(made := run.channel.peek(), Made) and isinstance(made.batch, GroupIterator):
            if run.handout is not made.batch:
                self._count(made)
                self.meter.waited(asked_at, time.perf_counter(), self._fill)
                with self._settling:
                    self._handout, self._settled = made.batch, 0
                run.handout = made.batch
            run.channel.take()
            return None, False
        del made  # or an error's traceback would hold it in a cycle
        made = run.channel.take()
        assert not isinstance(made.batch, GroupIterator)
        self._count(made)
        if made.hand_over is not None:
            made.hand_over()
        self._progress, self._delivered_since_choice = made.after, True
        if made.after.ended:
            self._epochs_ended += 1
            if self._onward:
                self._run_is_at = self.plan().following(made.after)
        if made.batch is None:
            return None, True
        self.meter.delivered(1, made.samples, made.size)
        self.meter.waited(asked_at, time.perf_counter(), self._fill)
        return made.batch if self.settings.batch_size else alone(made.batch), made.after.ended

    def check(self) -> None:
        if self.engine.thread.inherited:
            ranks.refuse_dataloader_worker()
            raise RuntimeError(
                "This loader was started before the process forked, and its threads did not come "
                "along. Make the loader in the child, or leave it unused until then."
            )
        if self.engine.thread.stopping:
            raise RuntimeError(CLOSED)

    def _call(self, function: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        self.check()
        return self.engine.thread.call(function)

    def _count(self, made: Made) -> None:
        if made.skips or self.settings.on_error == "skip":
            length = self.plan().length
            mine = length and length // self.ranks.world_size + 1
            self.meter.skipped(
                made.skips, made.samples, mine, made.after.ended and self._from_start
            )
        self.meter.counts["wraps"] += made.wraps

    def _settle(self) -> None:
        """Takes note of the samples that the handout has given since the last call."""
        if self._handout is None:
            return
        with self._settling:
            handout, start = self._handout, self._settled
            if (given := handout.given) > start:
                self._progress, self._delivered_since_choice = handout.after(given), True
                self._settled = given
                self.meter.delivered(given - start, given - start, handout.size(start, given))
                spent, handout.finishing = handout.finishing, 0.0
                self.meter.waited(handout.given_at - spent, handout.given_at, None)
                self.meter.add("decode", spent, None)

    def _next(self, plan: Plan) -> Progress:
        """Where the next loop begins."""
        progress, epoch = self._progress or plan.start(0), self.chosen
        if epoch is None:
            return progress if self._pinned and not progress.ended else plan.following(progress)
        if epoch == progress.epoch and self._pinned:
            return progress
        if epoch == progress.epoch + 1 and self._progress is not None:
            return plan.following(progress)
        if self._epoch_start is not None and epoch == self._epoch_start.epoch:
            return self._epoch_start
        return plan.start(epoch)

    def _stop_run(self) -> None:
        if self._run is not None:
            self._run.cancel(_SUPERSEDED)
        self._settle()
        self._run = self._run_is_at = None


class Loop:
    """One epoch, for `for` or `async for`. It begins when its first batch is asked for.

    It waits, and only then takes, so that a wait that is cancelled or interrupted loses nothing.
    """

    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session
        self._run: Run | None = None
        self._in_hand: Callable[[], Batch | None] = _nothing
        self._may_be_over = self._ended = False
        self._abandon: Any = None
        self._turn = asyncio.Lock()  # among tasks that share the loop
        self._threads_turn = threading.Lock()  # and among threads
        self._next_turn = 0.0  # when the trainer's other tasks are due one

    def __iter__(self) -> "Loop":
        return self

    def __aiter__(self) -> "Loop":
        return self

    def __next__(self) -> Batch:
        if (sample := self._in_hand()) is not None:
            return sample
        asked_at = time.perf_counter()
        with self._threads_turn:
            while not self._ended:
                if (sample := self._from_run()) is not None:
                    return sample
                session = self._session()
                run = self._run or self._begin(session, session.prepare().result())
                session.check()
                run.channel.wait()
                if (batch := self._take(session, run, asked_at)) is not None:
                    return batch
        raise StopIteration

    async def __anext__(self) -> Batch:
        if time.perf_counter() > self._next_turn and self._in_hand is not _nothing:
            await asyncio.sleep(0)
            self._next_turn = time.perf_counter() + _TURN_EVERY
        if not self._turn.locked() and (sample := self._in_hand()) is not None:
            return sample
        asked_at = time.perf_counter()
        async with self._turn:
            while not self._ended:
                if (sample := self._from_run()) is not None:
                    return sample
                session = self._session()
                run = self._run or self._begin(
                    session, await asyncio.wrap_future(session.prepare())
                )
                session.check()
                await run.channel.wait_async()
                if (batch := self._take(session, run, asked_at)) is not None:
                    return batch
        raise StopAsyncIteration

    def _begin(self, session: Session, outfit: PipelineParts) -> Run:
        self._run, self._may_be_over = session.begin(outfit)
        # Left in the middle, the loop takes its prefetched batches with it.
        self._abandon = weakref.finalize(self, self._run.cancel, _SUPERSEDED)
        self._abandon.atexit = False
        return self._run

    def _take(self, session: Session, run: Run, asked_at: float) -> Batch | None:
        try:
            batch, ended = session.take(run, asked_at)
        except Exception:
            run.cancel(_FAILED)
            raise
        if ended:
            self._abandon.detach()
            self._run = None
            # A state saved after the last batch cannot know that it was, if the length is unknown.
            self._ended = batch is not None or not self._may_be_over
        self._may_be_over = False
        return batch

    def _from_run(self) -> Batch | None:
        if self._run is not None and self._run.handout is not None:
            self._in_hand = self._run.handout.take
        return self._in_hand()


def _nothing() -> None:
    return None
