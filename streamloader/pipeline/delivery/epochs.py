"""Which epoch a loader's next loop gives, and where in it that begins. No I/O."""

import enum

from streamloader.batching.plan import Plan, Progress


class Phase(enum.Enum):
    """What last set a loader's progress."""

    UNUSED = enum.auto()  # nothing, so the next loop begins an epoch
    LOADED = enum.auto()  # a state, from which the next loop goes on
    LOOPING = enum.auto()  # a loop, so the next one gives the epoch after it


class Choice(enum.Enum):
    """What has become of the last `set_epoch`."""

    NONE = enum.auto()  # a loop or a state has taken its place
    PENDING = enum.auto()  # it waits for the next loop, and a state shows it
    OVERTAKEN = enum.auto()  # it still waits, but an older loop has gone on, which a state shows


class Epochs:
    """A loader's progress, counting delivered batches only."""

    def __init__(self) -> None:
        self.phase, self.choice = Phase.UNUSED, Choice.NONE
        self._chosen = 0
        self._progress: Progress | None = None
        self._epoch_start: Progress | None = None  # of the last epoch that was begun whole

    def choose(self, epoch: int) -> None:
        self._chosen, self.choice = epoch, Choice.PENDING

    def load(self, progress: Progress) -> None:
        self._progress, self._epoch_start = progress, None
        self.phase, self.choice = Phase.LOADED, Choice.NONE

    def begin(self, start: Progress) -> None:
        self._progress, self.phase, self.choice = start, Phase.LOOPING, Choice.NONE
        if start.batch == 0:
            self._epoch_start = start

    def advance(self, progress: Progress) -> Progress:
        """Notes a delivery, and gives the progress before it."""
        before, self._progress = self._progress, progress
        if self.choice is Choice.PENDING:
            self.choice = Choice.OVERTAKEN
        return before or progress

    def shown(self, plan: Plan) -> Progress:
        """What a state saved now holds."""
        if self._progress is None or self.choice is Choice.PENDING:
            return self.next_start(plan)
        return self._progress

    def next_start(self, plan: Plan) -> Progress:
        """Where the next loop begins."""
        progress, goes_on = self._progress or plan.start(0), self.phase is not Phase.LOOPING
        if self.choice is Choice.NONE:
            return progress if goes_on and not progress.ended else plan.following(progress)
        if self._chosen == progress.epoch and goes_on:
            return progress
        if self._chosen == progress.epoch + 1 and self.phase is not Phase.UNUSED:
            return plan.following(progress)
        if self._epoch_start is not None and self._chosen == self._epoch_start.epoch:
            return self._epoch_start
        return plan.start(self._chosen, progress)
