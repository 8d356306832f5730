"""Finalizers that do not swallow Ctrl-C.

Python drops an interrupt that strikes in a weak reference's callback, and ours run on the trainer's
thread for every batch. Unlike a function, a generator that is resumed starts inside its `try`, and
so can always have the signal sent again.
"""

import _thread
import signal
import sys
import weakref
from collections.abc import Callable, Generator

_references: dict[object, "weakref.ref[object]"] = {}


def when_dropped(owner: object, action: Callable[[], None]) -> None:
    """`action` must not refer to `owner`. It is not run once the interpreter is exiting."""
    next(watcher := _watch(token := object(), action))
    _references[token] = weakref.ref(owner, watcher.send)


def _watch(
    token: object, action: Callable[[], None], is_exiting: Callable[[], bool] = sys.is_finalizing
) -> Generator[None, object, None]:
    try:
        yield
        if not is_exiting():
            del _references[token]
            action()
    except KeyboardInterrupt:
        _references.pop(token, None)
        _thread.start_new_thread(signal.pthread_kill, (_thread.get_ident(), signal.SIGINT))
    yield
