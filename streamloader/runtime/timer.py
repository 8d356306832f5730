"""How a stage reports its time, without knowing who listens."""

from contextlib import AbstractContextManager
from typing import Protocol


class Timer(Protocol):
    """Sums the time of each stage, from any thread."""

    def busy(self, stage: str, queue_fill: float | None = None) -> AbstractContextManager[None]:
        """Times a block. `queue_fill` is how full the queue before the stage was."""
