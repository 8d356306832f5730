"""Workers that are spawned processes. Each has a thread here, which starts it and waits for it.

They are not `multiprocessing`'s, which would run the user's script again in each of them, keep a
tracker process for good, and refuse to start in a daemonic process.
"""

import contextlib
import io
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from streamloader.runtime.errors import CLOSED
from streamloader.runtime.machine import memory_file

from . import worker_process
from .calls import Call, Raised, attempt
from .mailbox import Mailbox, opened
from .pools import MAX_CALLS_PER_JOB, Threaded

_GRACE_SECONDS = 0.25  # to exit unforced
_START = f"""\
import json, sys
sys.path[:], sys.argv[:], numbers = json.loads(sys.argv[1])
from {worker_process.__name__} import serve
serve(*numbers)
"""


class _Process:
    """One worker. Linux kills it when the thread that made it ends, so that must be lasting."""

    def __init__(self) -> None:
        with contextlib.ExitStack() as undo:
            ours, theirs = map(undo.enter_context, socket.socketpair())
            memory = memory_file()
            self.mailbox = undo.enter_context(contextlib.closing(Mailbox(ours, memory)))
            shared = theirs.fileno(), memory
            setting = [list(map(str, sys.path)), sys.argv, [os.getpid(), *shared]]
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, json.dumps(setting)],
                stdin=subprocess.DEVNULL,
                pass_fds=shared,
                # Or each worker's numpy would start a thread for every core.
                env={"OMP_NUM_THREADS": "1", **os.environ},
                # Ctrl-C is the trainer's to handle.
                start_new_session=True,
            )
            theirs.close()
            undo.pop_all()
        self.has_function = False

    def end(self, deadline: float) -> None:
        """Ends it, and whatever it has started."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(max(deadline - time.monotonic(), 0))
        # A group's number is not given to another process while the group has members.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()

    def how_it_ended(self) -> str:
        code = self._popen.returncode
        how = f"exited with code {code}"
        if code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        hint = " The machine may have run out of memory." if code == -signal.SIGKILL else ""
        return (
            f"Worker process {self._popen.pid} {how}, on this sample or one of the next "
            f"{MAX_CALLS_PER_JOB - 1}.{hint} To debug the function, drop processes=True."
        )


class Processes(Threaded):
    """Workers that are processes."""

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
        deadline = time.monotonic() + _GRACE_SECONDS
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
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            self._discard(process)
            return [Raised(RuntimeError(process.how_it_ended())) for _ in calls]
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
        process.end(time.monotonic() + _GRACE_SECONDS)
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
