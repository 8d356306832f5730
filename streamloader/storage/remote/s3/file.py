"""An object in S3, which can learn its version from its first read."""

from collections.abc import Callable, Mapping

from streamloader.storage.files import UNSIZED, Presumable
from streamloader.storage.http.file import HttpFile
from streamloader.storage.http.responses import ExpectedVersion, Response

Misfit = Callable[[int | None], Exception]


class S3File(HttpFile, Presumable):
    """The `File` of an s3:// URL."""

    _misfit: Misfit | None = None

    def presume(self, size: int, misfit: Misfit) -> None:
        self.size, self._misfit = size, misfit

    def expected(self) -> ExpectedVersion:
        if self.version or not self._misfit:
            return super().expected()
        return _FirstSeen(self, self._misfit)


class _FirstSeen(ExpectedVersion):
    """Whichever version the first response about a file has, if that is of the presumed size."""

    def __init__(self, file: S3File, misfit: Misfit) -> None:
        super().__init__(file.url, file.size, "")
        self._file, self._misfit = file, misfit

    def check(self, size: int, headers: Mapping[str, str]) -> None:
        if not self._file.version:
            if size not in (self.size, UNSIZED):
                raise self._misfit(size)
            self._file.version = Response(200, headers).version
        self.version = self._file.version
        super().check(size, headers)

    def shorter(self) -> Exception:
        return super().shorter() if self._file.version else self._misfit(None)
