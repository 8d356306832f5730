"""The threads that feed a card's video engines."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from streamloader.gpu.device.stream_context import Ints
from streamloader.gpu.image.resize import Recipe
from streamloader.runtime.threads import Threads

from .frames import launch_frames
from .records import Bitstream
from .sessions import Session, SessionPool

THREADS = 16  # two or more for each engine, since a thread also waits for the kernels


class Engines:
    """Starts threads and sessions as clips come, so it costs nothing where there are none."""

    def __init__(self, new_session: Callable[[], Session], budget: int) -> None:
        self._sessions = SessionPool(new_session, budget)
        self._threads = Threads(THREADS, "streamloader-nvdec")

    def submit(
        self, clip: Bitstream, slots: Ints, seed: np.uint64, recipe: Recipe, outputs: Ints
    ) -> Future[bool]:
        """Starts to write the frame in each of `slots` to its address in `outputs`.

        The result says, once the card has done so, whether they are good.
        """
        return self._threads.submit(self._decode, clip, slots, seed, recipe, outputs)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._sessions.close()

    def _decode(
        self, clip: Bitstream, slots: Ints, seed: np.uint64, recipe: Recipe, outputs: Ints
    ) -> bool:
        with self._sessions.lent(clip.form, len(slots)) as session:
            try:
                session.begin()
                context, size = session.context, clip.form.frame_bytes
                start = context.scratch("frames", (int(slots[-1]) + 1) * size)
                if not session.decode(clip, start):
                    return False
                frames = start + slots * size
                return launch_frames(context, clip.form, frames, seed, recipe, outputs)
            finally:
                session.settle()
