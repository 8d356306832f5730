"""The rows of a table that a person typed, or that pandas or a spreadsheet saved."""

import csv
from collections.abc import Callable, Iterator, Sequence

DELIMITERS = "\t;, "  # the least likely to be part of a cell comes first

Row = tuple[int, list[str]]  # the number of its first line, and its cells


class BadLine(ValueError):
    """A line that cannot be read. The message follows the file's name and a comma."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number}: {problem}")


def cells_of(line: str, delimiter: str) -> list[str]:
    """The cells of one line, for telling how a table is laid out. Bad quotes are no error here."""
    try:
        return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
    except csv.Error:
        return [line]


def rows(
    lines: Sequence[str], first: int, delimiter: str, is_comment: Callable[[str], bool]
) -> Iterator[Row]:
    """The rows from line number `first` on, but for comments and empty ones."""
    start = 0  # the line on which the present row began; 0 between rows

    def uncommented() -> Iterator[str]:
        nonlocal start
        for number in range(first, len(lines) + 1):
            line = lines[number - 1].strip(" ")
            # A quoted cell may go on for several lines, and none of those is a comment.
            if start or not is_comment(line):
                start = start or number
                yield line + "\n"

    reader = csv.reader(uncommented(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if cells := _trimmed(row):
                yield start, cells
            start = 0
    except csv.Error as error:
        raise BadLine(
            start,
            f"the row is not valid CSV ({error}). Close each quote at the end of its cell, and "
            "double any quote inside it",
        ) from None


def _trimmed(row: list[str]) -> list[str]:
    """Strips each cell, and drops the empty ones that spreadsheets write at a row's end."""
    cells = list(map(str.strip, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells
