"""The lines of a list: comments, quotes, whole numbers, and `name label` pairs."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice

from .typed_text import Line

SEPARATORS = " \t,;\N{NO-BREAK SPACE}"
# A table of floats writes 7 as 7.0, or as 7,0. But 7.000 may be seven thousand.
# numpy.savetxt writes it as 7.000000000000000000e+00.
WHOLE_NUMBER = re.compile(
    r"""(?P<quote>["']?)(?:(?P<number>[+-]?\d{1,18})(?:[.,](?:00?|0{4,}))?"""
    r"|(?P<scientific>[+-]?\d(?:\.\d{1,30})?[eE]\+(?:0\d|1[0-4])))(?P=quote)"
)
_NAME_AND_NUMBER = re.compile(rf"(?P<name>.*[^{SEPARATORS}])[{SEPARATORS}]++{WHOLE_NUMBER.pattern}")
EXCEL_HINT = "sep="  # a line that tells Excel the delimiter, which follows it


def whole_lines(lines: Sequence[str]) -> Iterator[Line]:
    """Each line that is no comment, read as one name."""
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.strip(SEPARATORS) and not line.startswith("# "):
            yield number, _unquoted(line)


def shown(text: str) -> str:
    """Text from a list, quoted and safe to print. The query of a link may be a signature."""
    return repr(re.sub(r"\?\S+|(?<=://)\S+@", "...", text[:4096])[:100])


def entry_lines(lines: Sequence[str], first: int = 1) -> Iterator[Line]:
    """The lines that are neither comments nor empty rows."""
    for number, line in enumerate(islice(lines, first - 1, None), first):
        bare = line.strip().strip(SEPARATORS)
        if bare not in ("", EXCEL_HINT) and (
            bare[0] != "#" or (bare[:2] != "# " and name_and_number(bare))
        ):
            yield number, line


def name_and_number(line: str) -> tuple[str, int] | None:
    """Reads a `name label` line from its end, so that the name may hold any separator."""
    match = _NAME_AND_NUMBER.fullmatch(line.strip().strip(SEPARATORS))
    if match and (name := _unquoted(match["name"])) and (number := whole_number(match)) is not None:
        return name, number
    return None


def whole_number(match: re.Match[str]) -> int | None:
    """The number that was matched, unless it has a fraction or, like 1.2E+03, may be rounded."""
    if match["number"]:
        return int(match["number"])
    number = Decimal(match["scientific"])
    return int(number) if number == int(number) and int(number.as_tuple().exponent) <= 0 else None


def _unquoted(name: str) -> str:
    is_quoted = len(name) > 1 and name[0] == name[-1] == '"'
    return name[1:-1].replace('""', '"') if is_quoted else name
