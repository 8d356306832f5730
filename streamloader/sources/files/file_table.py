"""The files of a dataset that has one for each sample, and may have millions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamloader.sources import whole_files
from streamloader.storage.errors import MissingError
from streamloader.storage.files import UNKNOWN, Decision, File, Store
from streamloader.storage.stores import Stores
from streamloader.storage.urls import scheme, sibling

MAX_KEPT_FILES = 4096

RELATIVE = "./"  # begins each name that is relative, so that none can pass for a URL or command

_TOO_MANY = Decision(False, f"it is one of over {MAX_KEPT_FILES:,} files of one sample")


class FileTable(Sequence[File]):
    """Few files are kept as objects, and mapped as any are. Of many, only the names are kept.

    Those are looked for as the order reaches them, and read: a map would cost more than it saves.
    """

    def __init__(self, stores: Stores, base: str, names: Sequence[str], origin: str) -> None:
        """Relative names are beside the URL `base`. Use `open`."""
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
        origin: str = "",
    ) -> "FileTable":
        """`known` are the same files, as a listing gave them. `origin` is the list naming them."""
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
        url = self.name(range(len(self))[number])
        if url.startswith(RELATIVE):
            url = sibling(self._base, url[len(RELATIVE) :]) or url
        file = self._by_scheme[scheme(url)].file(url)
        if not file.remote:
            file.decision = _TOO_MANY
        elif number in self._described:
            file.size, file.version = self._described[number]
        return file

    def name(self, number: int) -> str:
        return self._text[self._ends[number] : self._ends[number + 1]]

    async def described(self, numbers: Sequence[int]) -> list[File]:
        files = {number: self[number] for number in numbers}
        try:
            await whole_files.describe(self._stores, list(files.values()))
        except MissingError as error:
            if not self._origin:
                raise
            raise MissingError(
                f"{error} The name comes from {self._origin}, where it is all of a line but for "
                "the last number."
            ) from None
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
