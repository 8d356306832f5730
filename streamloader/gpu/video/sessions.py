"""The sessions on a card's video engines. They are kept from clip to clip, within a budget."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, Self

from streamloader.gpu.decode.rounds import ROUND_BYTES
from streamloader.gpu.device.stream_context import StreamContext

from .records import Bitstream, Form

_SURFACES = 24  # frames in a decoder: those that others refer to, and those on their way out
_DECODER_BYTES = 2**24  # beside its surfaces
_RESIZING_BYTES = 5  # for each pixel: RGB, and that after the pass across
_SCRATCH_SLACK = 1.25
_MOST_OVERSIZE = 4  # times what a clip needs, or a few large clips would crowd out many small ones


class Session(Protocol):
    """Decoders and a stream, which one thread has at a time."""

    @property
    def context(self) -> StreamContext: ...

    def begin(self) -> None:
        """Makes its card current on this thread."""

    def decode(self, clip: Bitstream, frames: int) -> bool:
        """Queues the wanted frames into their slots from that address. False if in doubt."""

    def settle(self) -> None:
        """Waits for everything queued."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Footprint:
    """About what a session takes of the card. Its parts grow to fit each clip, and never shrink."""

    scratch: int = 0
    decoders: dict[tuple[int, int], Form] = field(default_factory=dict)  # by codec and depth

    def grown(self, form: Form, frames: int) -> Self:
        """What it is after a clip of so many frames."""
        resizing = min(frames * form.width * form.height * _RESIZING_BYTES, ROUND_BYTES)
        scratch = int((frames * form.frame_bytes + resizing) * _SCRATCH_SLACK)
        old = self.decoders.get(kind := (form.codec, form.depth), form)
        both = form._replace(width=max(form.width, old.width), height=max(form.height, old.height))
        return type(self)(max(self.scratch, scratch), self.decoders | {kind: both})

    @property
    def nbytes(self) -> int:
        forms = self.decoders.values()
        return self.scratch + sum(_SURFACES * form.frame_bytes + _DECODER_BYTES for form in forms)


@dataclass(eq=False)
class _Kept:
    footprint: Footprint = field(default_factory=Footprint)
    session: Session | None = None  # until its first clip is done


class SessionPool:
    """Lends sessions that take at most `budget` bytes together, or one alone that takes more."""

    def __init__(self, new_session: Callable[[], Session], budget: int) -> None:
        self._new_session, self._budget = new_session, budget
        self._idle: list[_Kept] = []
        self._lent: set[_Kept] = set()
        self._turn = threading.Lock()  # or small clips would pass a large one for ever
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def lent(self, form: Form, frames: int) -> Iterator[Session]:
        """A session for a clip, as soon as there is room for it."""
        with self._turn, self._changed:
            while (kept := self._take(form, frames)) is None:
                self._changed.wait()
        session = kept.session
        try:
            yield (session := session or self._new_session())
        finally:
            with self._changed:
                self._lent.remove(kept)
                kept.session = session
                self._idle += [kept] if session else []
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            while self._idle:
                self._close(self._idle[-1])

    def _take(self, form: Form, frames: int) -> _Kept | None:
        def after(kept: _Kept) -> int:
            return kept.footprint.grown(form, frames).nbytes

        need = after(new := _Kept())
        room = self._budget - sum(kept.footprint.nbytes for kept in self._lent)
        if self._lent and need > room:
            return None
        most = max(min(_MOST_OVERSIZE * need, room), need)
        fitting = [kept for kept in reversed(self._idle) if after(kept) <= most]
        chosen = min(fitting, key=lambda kept: after(kept) - kept.footprint.nbytes, default=new)
        # The driver makes one decoder at a time, and an old one may come free long before its turn.
        if chosen is new and any(kept.session is None for kept in self._lent):
            return None
        others = [kept for kept in self._idle if kept is not chosen]
        while others and after(chosen) + sum(kept.footprint.nbytes for kept in others) > room:
            self._close(others.pop(0))
        chosen.footprint, self._idle = chosen.footprint.grown(form, frames), others
        self._lent.add(chosen)
        return chosen

    def _close(self, kept: _Kept) -> None:
        self._idle.remove(kept)
        assert kept.session is not None
        kept.session.close()
