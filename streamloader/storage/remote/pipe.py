"""The output of shell commands: pipe:COMMAND."""

import asyncio
import contextlib
import fcntl
import logging
import os
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence

import numpy as np

from streamloader.runtime.tasks import finish_despite_cancel, on_thread
from streamloader.storage.counters import Counters
from streamloader.storage.errors import StorageError
from streamloader.storage.files import UNSIZED, Decision, File, Reader
from streamloader.storage.naming import commands
from streamloader.storage.reading import SeparateReads
from streamloader.storage.redaction import identity
from streamloader.storage.remote_base import RemoteFile, RemoteStore
from streamloader.storage.settings import Storage
from streamloader.storage.urls import scheme

log = logging.getLogger("streamloader")

_PIPE_BYTES = 2**18
_TURN_SECONDS = 0.01  # for which one command may keep a thread
_STDERR_READ, _STDERR_SHOWN = 2**13, 1000


class _Command:
    """A running command, in a process group of its own so that all of it can be ended."""

    def __init__(self, command: str) -> None:
        with contextlib.ExitStack() as stack:
            # A file, because a pipe that nobody drains would stop the command.
            self._stderr = stack.enter_context(tempfile.TemporaryFile())
            # The event loop's own subprocesses would fork, which a large CUDA process pays for.
            self.process = stack.enter_context(
                subprocess.Popen(
                    command,
                    shell=True,
                    bufsize=0,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=self._stderr,
                    start_new_session=True,
                )
            )
            self._open = stack.pop_all()
        assert self.process.stdout
        self.output = self.process.stdout.fileno()
        self._in_use = threading.Lock()  # so that `output` is not closed under a read
        os.set_blocking(self.output, False)
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(self.output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def take(self, room: memoryview) -> tuple[int, bool]:
        """Reads what it writes within a turn. Gives the count, and whether its output has ended."""
        done, deadline, poll = 0, time.monotonic() + _TURN_SECONDS, select.poll()
        poll.register(self.output, select.POLLIN)
        with self._in_use:
            while self.output >= 0 and done < len(room):
                if not poll.poll(1000 * max(deadline - time.monotonic(), 0)):
                    break
                if not (count := os.readv(self.output, [room[done:]])):
                    return done, True
                done += count
        return done, False

    def stderr(self) -> str:
        """The end of its standard error, in whole lines: half a secret would go unrecognised."""
        start = max(os.fstat(self._stderr.fileno()).st_size - _STDERR_READ, 0)
        lines = os.pread(self._stderr.fileno(), _STDERR_READ, start).splitlines()
        return b"\n".join(lines[bool(start) :]).decode(errors="replace").strip()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def reap(self) -> None:
        with self._in_use:
            self.output = -1
            self._open.close()


class PipeReader:
    """The `Reader` of one run of a command, which starts at the first read."""

    def __init__(self, file: "PipeFile", offset: int) -> None:
        self._file, self._store = file, file.store
        self._to_skip = offset
        self._command: _Command | None = None
        self._closed = False
        self._failure = ""

    async def read(self, size: int) -> memoryview:
        while self._to_skip and (skipped := await self._read(min(self._to_skip, 2**20))):
            self._to_skip -= len(skipped)
        return await self._read(size)

    async def close(self) -> None:
        self._closed = True
        command, self._command = self._command, None
        if command:
            self._store.readers.discard(self)
            asyncio.get_running_loop().remove_reader(command.output)
            command.kill()
            await finish_despite_cancel(on_thread(command.reap))

    async def _read(self, size: int) -> memoryview:
        content, done = np.empty(size, np.uint8).data, 0
        while done < size and not self._closed:
            command = self._command or self._start()
            await self._readable(command)
            count, has_ended = await on_thread(command.take, content[done:])
            done += count
            self._store.counters.bytes_fetched += count
            if has_ended and not self._closed:
                await self._finish(command)
        if self._failure:
            raise StorageError(f"{self._file.shown} {self._failure}")
        return content[:done]

    def _start(self) -> _Command:
        try:
            self._command = _Command(self._file.command)
        except OSError as error:
            raise StorageError(f"{self._file.shown} cannot start: {error.strerror}.") from None
        self._store.counters.requests += 1
        self._store.readers.add(self)
        return self._command

    async def _readable(self, command: _Command) -> None:
        """Waits for output, as long as a request's tries take: there may be an outage."""
        loop, settings, ready = asyncio.get_running_loop(), self._store.settings, asyncio.Event()
        loop.add_reader(command.output, ready.set)
        try:
            for count in range(1, settings.retries + 2):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(settings.timeout):
                        await ready.wait()
                    return
                silence = f"has written nothing for {count * settings.timeout:.0f} s."
                log.warning("%s %s", self._file.shown, silence)
        finally:
            if self._command is command:
                loop.remove_reader(command.output)
        self._failure = f"{silence} Run the command by hand, or raise Storage(timeout=...)."
        await self.close()
        raise StorageError(f"{self._file.shown} {self._failure}")

    async def _finish(self, command: _Command) -> None:
        """Waits for the command's exit, since its output is whole only if it has succeeded."""
        # A command may close its output and run on, until `close` kills it.
        if status := await on_thread(command.process.wait, abandon=True):
            how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            said = commands.complaint(command.stderr(), self._file.command)[-_STDERR_SHOWN:]
            self._failure = f"{how}. Run the command by hand." + (said and f" It said: {said}")
        await self.close()


class PipeFile(RemoteFile):
    """A command's output, as a `File` that is not seekable."""

    def __init__(self, url: str, command: str, store: "PipeStore") -> None:
        super().__init__(url, identity(url), SeparateReads(1))
        self.store, self.command = store, command
        self.shown = self.url
        if scheme(url) != "pipe":
            self.shown = f"{self.url}: {commands.outline(command)}"
        self.size, self.seekable = UNSIZED, False
        self.decision = Decision(False, "it is a pipe")

    def reader(self, offset: int) -> Reader:
        return PipeReader(self, offset)

    def sibling(self, name: str) -> None:
        """None, since only running a command could tell whether a file is there."""


class PipeStore(RemoteStore):
    """The `Store` of pipe: URLs. It ends the commands that still run when it is closed."""

    def __init__(self, settings: Storage, counters: Counters) -> None:
        self.settings, self.counters = settings, counters
        self.readers: set[PipeReader] = set()

    def file(self, url: str) -> File:
        return PipeFile(url, url.removeprefix("pipe:"), self)

    async def describe(self, files: Sequence[File]) -> None:
        pass

    async def under(self, prefix: str, deep: bool) -> list[File]:
        return []

    async def close(self) -> None:
        while self.readers:
            await self.readers.pop().close()
