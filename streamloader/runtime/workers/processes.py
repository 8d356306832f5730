"""Workers that are processes. Each has a thread here, which starts it and waits for it."""

import io
import os
import pickle
import sys
import threading
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from streamloader.runtime.errors import CLOSED

from . import worker_process
from .calls import Call, Raised, attempt
from .mailbox import GONE, opened
from .pools import MAX_CALLS_PER_JOB, Threaded
from .spawned import GRACE_SECONDS, Spawned


class _Process(Spawned):
    """A worker that runs the user's function."""

    def __init__(self) -> None:
        # Or each worker's numpy would start a thread for every core.
        super().__init__(worker_process.serve, {"OMP_NUM_THREADS": "1", **os.environ}, sys.argv)
        self.has_function = False


class Processes(Threaded):
    """Workers that are processes."""

    _most_mapped = MAX_CALLS_PER_JOB

    def __init__(self, fn: Callable[..., Any], count: int) -> None:
        super().__init__(fn, count)
        # In a trainer that `multiprocessing` spawned, this is the script, which is not importable.
        if script := sys.modules.get("__mp_main__"):
            cloudpickle.register_pickle_by_value(script)
        self._pickled: bytes | None = None
        self._processes: dict[int, _Process] = {}  # by thread
        self._lock = threading.Lock()

    def close(self) -> None:
        """Ends the processes, with no wait for calls in progress."""
        with self._lock:
            self._closed = True
            processes = list(self._processes.values())
        for process in processes:
            process.mailbox.hang_up()
        deadline = time.monotonic() + GRACE_SECONDS
        for process in processes:
            process.end(deadline)
        super().close()
        for process in processes:
            process.mailbox.close()

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        try:
            process = self._own_process()
        except pickle.PicklingError as error:
            return [Raised(TypeError(str(error))) for _ in calls]
        mailbox = process.mailbox
        if not process.has_function:
            mailbox.add(self._pickled)
            process.has_function = True
        refusals = [attempt(mailbox.add, (call, {})) for call in calls]
        for refusal in filter(None, refusals):
            refusal.error.add_note("The sample could not be sent to a worker process.")
        try:
            mailbox.send()
            answers = iter(mailbox.receive())
        except GONE:
            self._discard(process)
            how = process.how_it_ended(f"on this sample or one of the next {MAX_CALLS_PER_JOB - 1}")
            problem = f"{how} To debug the function, drop processes=True."
            return [Raised(RuntimeError(problem)) for _ in calls]
        return [refusal or attempt(opened, (next(answers), {})) for refusal in refusals]

    def _own_process(self) -> _Process:
        with self._lock:
            if self._closed:
                raise RuntimeError(CLOSED)
            if self._pickled is None:
                self._pickled = _pickled(self._fn)
            if threading.get_ident() not in self._processes:
                self._processes[threading.get_ident()] = _Process()
            return self._processes[threading.get_ident()]

    def _discard(self, process: _Process) -> None:
        """Forgets a dead process. The thread's next job starts another, for a new loop."""
        with self._lock:
            if self._closed:
                raise RuntimeError(CLOSED)
            del self._processes[threading.get_ident()]
        process.end(time.monotonic() + GRACE_SECONDS)
        process.mailbox.close()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        """Refuses to pickle by name what would wait for an import that waits for the batch."""
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and isinstance(value, types.FunctionType | type):
            spec = getattr(sys.modules.get(value.__module__), "__spec__", None)
            if getattr(spec, "_initializing", False):
                raise ImportError(
                    f"{value.__module__} runs a loader as it is imported, so each worker would "
                    'start workers of its own. Put that code under if __name__ == "__main__".'
                )
        return reduced


def _pickled(fn: Callable[..., Any]) -> bytes:
    out = io.BytesIO()
    try:
        _Pickler(out).dump(fn)
    except ImportError:
        raise
    except Exception as error:
        raise pickle.PicklingError(
            f"With processes=True the function is pickled, and this one cannot be ({error}). Open "
            "files, locks and connections inside it, or drop processes=True."
        ) from None
    return out.getvalue()
