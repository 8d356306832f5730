"""Everything that commands print. Names come from the data, so nothing is taken for markup."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence

from streamloader.runtime.printable import printable as printable

_MOST_LISTED = 10


def say(line: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def warn(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def say_some(lines: Sequence[str]) -> None:
    for line in lines[:_MOST_LISTED]:
        say(f"  {line}")
    if len(lines) > _MOST_LISTED:
        say(f"  and {len(lines) - _MOST_LISTED:,} more, which --json lists")


def say_table(rows: Iterable[Sequence[str]]) -> None:
    """Prints columns. A row stays on one line, so that it can be searched for and copied."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2), flush=True)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(f"Warning: {record.getMessage()}")


@contextlib.contextmanager
def warnings_shown() -> Iterator[None]:
    """Prints the library's warnings as all else is printed, since they quote names too."""
    log, handler = logging.getLogger("streamloader"), _Warnings(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
