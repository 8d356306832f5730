"""The files of a dataset that has one for each sample, and may have millions."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamloader.sources import whole_files
from streamloader.storage.errors import MissingError
from streamloader.storage.files import UNKNOWN, Decision, File, Store
from streamloader.storage.stores import Stores
from streamloader.storage.urls import scheme

from .file_list import RELATIVE, Origin, url_of

MAX_KEPT_FILES = 4096

_TOO_MANY = Decision(False, f"it is one of over {MAX_KEPT_FILES:,} files of one sample")


class FileTable(Sequence[File]):
    """A sequence of files, of which there may be too many to keep an object for each.

    A few are kept, and mapped as any are. Of many, only the names are kept. Those are looked for
    as the order reaches them, and read: a map would cost more than it saves.
    """

    def __init__(
        self, stores: Stores, base: str, names: Sequence[str], origin: Origin | None
    ) -> None:
        self._stores, self._base, self._origin = stores, base, origin
        self._text = "".join(names)
        self._ends = np.zeros(len(names) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, names), np.int64, len(names)), out=self._ends[1:])
        self._by_scheme: dict[str, Store] = {}
        self._kept: dict[int, File] = {}
        self._described: dict[int, tuple[int, str]] = {}  # remote sizes and versions
        self._is_small = len(names) <= MAX_KEPT_FILES

    @classmethod
    async def open(
        cls,
        stores: Stores,
        base: str,
        names: Sequence[str],
        known: Iterable[File],
        origin: Origin | None = None,
    ) -> "FileTable":
        """Makes a table of `names`, of which the relative ones are beside the URL `base`.

        `known` are the same files, if a listing gave them. `origin` is the list, if one did.
        """
        table = cls(stores, base, names, origin)
        examples = {scheme(name): name for name in names if not name.startswith(RELATIVE)}
        for kind, url in ({scheme(base): base} | examples).items():
            table._by_scheme[kind] = await stores.store(url)
        for number, file in enumerate(known):
            if file.remote and file.size != UNKNOWN:
                table._described[number] = file.size, file.version
        if table._is_small:
            await table.described(range(len(names)))
        return table

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: Any) -> Any:
        """A file, which may not be described yet."""
        if (file := self._kept.get(number)) is not None:
            return file
        url = url_of(self._base, self.name(range(len(self))[number]))
        file = self._by_scheme[scheme(url)].file(url)
        if not file.remote:
            file.decision = _TOO_MANY
        elif number in self._described:
            file.size, file.version = self._described[number]
        return file

    def name(self, number: int) -> str:
        """A file's name, as its store spells it once it has been described."""
        name = self._given_name(number)
        return self._origin.spelled(number, name) if self._origin else name

    async def learn_spellings(self, numbers: Iterable[int]) -> None:
        """Looks for the listed files whose names have two Unicode forms."""
        if self._origin and not self._text.isascii():
            names = ((n, unicodedata.normalize("NFC", self._given_name(n))) for n in numbers)
            await self.described([n for n, t in names if not unicodedata.is_normalized("NFD", t)])

    def _given_name(self, number: int) -> str:
        return self._text[self._ends[number] : self._ends[number + 1]]

    async def described(self, numbers: Sequence[int]) -> list[File]:
        """The files of these numbers, with their sizes and versions."""
        files = {number: self[number] for number in numbers}
        try:
            await whole_files.describe(self._stores, list(files.values()))
        except MissingError:
            if not self._origin:
                raise
            unseen = {n: self._given_name(n) for n, file in files.items() if file.size == UNKNOWN}
            await self._origin.respell(self._stores, unseen)
            files |= {number: self[number] for number in unseen}
            await whole_files.describe(self._stores, list(files.values()))
        # The disk cache serves only files that last.
        caches = bool(self._stores.settings.cache_dir)
        lasting = []
        for number, file in files.items():
            if number not in self._kept and (self._is_small or (caches and file.remote)):
                lasting.append(self._kept.setdefault(number, file))
            elif file.remote:
                self._described[number] = file.size, file.version
        if lasting:
            self._stores.choose_access(lasting)
        return [self._kept.get(number) or files[number] for number in numbers]
