"""What the status and headers of an HTTP response mean. No I/O."""

import email.utils
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamloader.storage.errors import StorageError, changed
from streamloader.storage.files import UNSIZED, File
from streamloader.storage.retry import RetryableError

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")
_BY_DATE = "modified "
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True)
class Response:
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
        """From the XML of an S3 error."""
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
        """None unless the refusal may pass."""
        status = self.status
        busy = status == 429 or (status >= 500 and status not in (501, 505))
        busy = busy or self.element("Code") == "SlowDown"
        if busy or status == 408 or self.element("Code") == "RequestTimeout":
            wait = _seconds(self.headers.get("retry-after", "0"))
            return RetryableError(f"the server answered {status}", busy=busy, retry_after=wait)
        return None

    def check(self, file: File, pinned: bool) -> int:
        """Raises unless the body is of the file as it was described. Gives where it starts.

        A `pinned` URL names one version by itself.
        """
        if self.status == 416:
            raise changed(file.url, "it is shorter now")
        start, size = self.extent(file.url)
        check_version(file, size, {} if pinned else self.headers)
        return start


def check_version(file: File, size: int, headers: Mapping[str, str]) -> None:
    """Raises if the file's size, or the headers, tell of another file than was described."""
    if size != file.size and UNSIZED not in (size, file.size):
        raise changed(file.url, f"from {file.size:,} bytes to {size:,}")
    if file.version:
        known = file.version.removeprefix(_BY_DATE)
        now = headers.get("etag" if known == file.version else "last-modified", known)
        if now != known and _bare(now) != _bare(known):
            raise changed(file.url, "it was replaced")


def _bare(tag: str) -> str:
    """Listings may leave out the quotes, and proxies may mark a tag as weak."""
    return tag.removeprefix("W/").strip('"')


def _seconds(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0.0
