"""What the status and headers of an HTTP response mean. No I/O."""

import email.utils
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamloader.storage.errors import StorageError, changed
from streamloader.storage.files import UNSIZED
from streamloader.storage.retry import RetryableError

NOT_AS_ASKED = "the server sent other bytes than the range asked for"

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_QUOTA_FIGURE = re.compile(r";\s*([rt])=([0-9]+)")
_BY_DATE = "modified "
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(slots=True)
class ExpectedVersion:
    """A file as it was described, which every response about it must match."""

    url: str  # safe to show
    size: int
    version: str  # empty if there is none to compare
    encoding: str | None = None  # None if no response has shown how it is stored

    def allows_encoding(self, header: str) -> bool:
        return self.encoding in (None, _encoding(header))

    def check(self, size: int, headers: Mapping[str, str]) -> None:
        """Raises if `size`, or the headers, tell of another file."""
        if size != self.size and UNSIZED not in (size, self.size):
            raise changed(self.url, f"from {self.size:,} bytes to {size:,}")
        if self.version:
            known = self.version.removeprefix(_BY_DATE)
            now = headers.get("etag" if known == self.version else "last-modified", known)
            if now != known and _bare(now) != _bare(known):
                raise changed(self.url, "it was replaced")

    def shorter(self) -> Exception:
        """The error for a range that begins past the file's end."""
        return changed(self.url, "it is shorter now")


class Extent(NamedTuple):
    """Where a body lies in its file. The length and the size may be `UNSIZED`."""

    start: int
    length: int
    size: int  # of the whole file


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
    def encoding(self) -> str:
        return _encoding(self.headers.get("content-encoding", ""))

    @property
    def version(self) -> str:
        date = self.headers.get("last-modified")
        return self.headers.get("etag") or (_BY_DATE + date if date else "")

    def element(self, name: str) -> str:
        """The text of an element in the XML of an S3 error."""
        match = re.search(f"<{name}>([\\w.-]+)</{name}>", self.body)
        return match[1] if match else ""

    def extent(self, url: str) -> Extent:
        """Which bytes of the file the body is. Raises if the headers disagree about that."""
        stated = self.headers.get("content-length", "")
        length = int(stated) if stated.isdecimal() else UNSIZED
        if self.status == 200 and "content-range" not in self.headers:
            return Extent(0, length, length)
        if not (match := _CONTENT_RANGE.fullmatch(self.headers.get("content-range", ""))):
            raise StorageError(f"{url}: the server does not say which bytes it sent.")
        first, last = int(match[1]), int(match[2])
        if last < first or length not in (UNSIZED, last + 1 - first):
            raise RetryableError(NOT_AS_ASKED)
        return Extent(first, last + 1 - first, UNSIZED if match[3] == "*" else int(match[3]))

    def retryable(self) -> RetryableError | None:
        """The error to retry on, if this is a refusal that may pass."""
        status = self.status
        busy = status == 429 or (status >= 500 and status not in (501, 505))
        busy = busy or self.element("Code") == "SlowDown"
        if busy or status == 408 or self.element("Code") == "RequestTimeout":
            wait = _seconds(self.headers.get("retry-after", "0"))
            wait = max(wait, _until_renewed(self.headers.get("ratelimit", "")))
            return RetryableError(f"the server answered {status}", busy=busy, retry_after=wait)
        return None

    def check(self, expected: ExpectedVersion) -> Extent:
        """Raises unless the body is of the file as it was described."""
        if self.status == 416:
            raise expected.shorter()
        if not expected.allows_encoding(self.encoding):
            raise RetryableError("the server compressed its answer, though asked not to")
        extent = self.extent(expected.url)
        expected.check(extent.size, self.headers)
        return extent


def _encoding(header: str) -> str:
    return header.strip().lower().removeprefix("identity")


def _bare(tag: str) -> str:
    """An ETag without its quotes, which listings may omit, or the mark of a weak one."""
    return tag.removeprefix("W/").strip('"')


def _until_renewed(rate_limit: str) -> float:
    """The seconds until the spent quotas of a `RateLimit` header, such as `"api";r=0;t=55`."""
    quotas = [dict(_QUOTA_FIGURE.findall(quota)) for quota in rate_limit.split(",")]
    return max((float(q.get("t", 0)) for q in quotas if not float(q.get("r", 0))), default=0.0)


def _seconds(retry_after: str) -> float:
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0.0
