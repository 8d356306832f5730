"""What the status and headers of an HTTP response mean. No I/O."""

import email.utils
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamloader.storage.errors import StorageError, changed
from streamloader.storage.files import UNSIZED
from streamloader.storage.retry import RetryableError

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")
_BY_DATE = "modified "
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(slots=True)
class ExpectedVersion:
    """A file as it was described, which every response about it must match."""

    url: str  # safe to show
    size: int
    version: str  # empty if there is none to compare

    def check(self, size: int, headers: Mapping[str, str]) -> None:
        """Raises if `size`, or the headers, tell of another file."""
        if size != self.size and UNSIZED not in (size, self.size):
            raise changed(self.url, f"from {self.size:,} bytes to {size:,}")
        if self.version:
            known = self.version.removeprefix(_BY_DATE)
            now = headers.get("etag" if known == self.version else "last-modified", known)
            if now != known and _bare(now) != _bare(known):
                raise changed(self.url, "it was replaced")


@dataclass(frozen=True)
class Response:
    """The head of an HTTP response, whichever client received it."""

    status: int
    headers: Mapping[str, str] = field(repr=False)  # looked up in lower case
    body: str = field(default="", repr=False)  # the start of it, for a refusal

    @property
    def location(self) -> str | None:
        """Where a redirect leads."""
        return self.headers.get("location") if self.status in _REDIRECTS else None

    @property
    def keeps_alive(self) -> bool:
        return "close" not in self.headers.get("connection", "").lower()

    @property
    def version(self) -> str:
        date = self.headers.get("last-modified")
        return self.headers.get("etag") or (_BY_DATE + date if date else "")

    def element(self, name: str) -> str:
        """The text of an element in the XML of an S3 error."""
        match = re.search(f"<{name}>([\\w.-]+)</{name}>", self.body)
        return match[1] if match else ""

    def extent(self, url: str) -> tuple[int, int]:
        """Where in the file the body starts, and the file's size."""
        if self.status == 200:
            length = self.headers.get("content-length", "")
            return 0, int(length) if length.isdecimal() else UNSIZED
        if match := _CONTENT_RANGE.fullmatch(self.headers.get("content-range", "")):
            return int(match[1]), UNSIZED if match[2] == "*" else int(match[2])
        raise StorageError(f"{url}: the server does not say which bytes it sent.")

    def retryable(self) -> RetryableError | None:
        """The error to retry on, if this is a refusal that may pass."""
        status = self.status
        busy = status == 429 or (status >= 500 and status not in (501, 505))
        busy = busy or self.element("Code") == "SlowDown"
        if busy or status == 408 or self.element("Code") == "RequestTimeout":
            wait = _seconds(self.headers.get("retry-after", "0"))
            return RetryableError(f"the server answered {status}", busy=busy, retry_after=wait)
        return None

    def check(self, expected: ExpectedVersion) -> int:
        """Raises unless the body is of the file as it was described. Gives where it starts."""
        if self.status == 416:
            raise changed(expected.url, "it is shorter now")
        start, size = self.extent(expected.url)
        expected.check(size, self.headers)
        return start

    def check_range(self, expected: ExpectedVersion, offset: int) -> None:
        """Raises unless the body is the expected file's, from `offset` on."""
        if self.check(expected) != offset:
            raise RetryableError("the server sent other bytes than the range asked for")


def _bare(tag: str) -> str:
    """An ETag without its quotes, which listings may omit, or the mark of a weak one."""
    return tag.removeprefix("W/").strip('"')


def _seconds(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0.0
