"""Schemes that fsspec has no package for here, streamed by the programs that webdataset runs."""

import shlex
import shutil

from streamloader.storage.counters import Counters
from streamloader.storage.errors import StorageError
from streamloader.storage.files import Decision, File
from streamloader.storage.settings import Storage
from streamloader.storage.urls import scheme

from .pipe import PipeFile, PipeStore

_CURL = "curl --fail --silent --show-error --globoff {}"
_COMMANDS = {
    "gs": "gsutil cat {}",
    "ais": "ais get {} -",
    **dict.fromkeys(("sftp", "scp", "ftps"), _CURL),
}


def _program(kind: str) -> str:
    return _COMMANDS[kind].partition(" ")[0]


def has_program(kind: str) -> bool:
    """Whether a program that reads this scheme is installed."""
    return kind in _COMMANDS and shutil.which(_program(kind)) is not None


class ProgramStore(PipeStore):
    """The `Store` of such a scheme. `refusal` says why fsspec does not serve it."""

    def __init__(self, settings: Storage, counters: Counters, refusal: str) -> None:
        super().__init__(settings, counters)
        self._refusal = refusal

    def file(self, url: str) -> File:
        kind = scheme(url)
        file = PipeFile(url, _COMMANDS[kind].format(shlex.quote(url)), self)
        file.decision = Decision(False, f"{_program(kind)} streams it")
        return file

    async def under(self, prefix: str, deep: bool) -> list[File]:
        raise StorageError(f"{self._refusal} Or name each shard, which needs no listing.")
