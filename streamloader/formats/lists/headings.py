"""The heading of a list that is a table, and which of its columns are the file and the label."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from . import table
from .line_syntax import SEPARATORS, name_and_number, shown
from .table import BadLine, Row
from .typed_text import Line

HEADING_CURE = "begin the list with a heading that names two of its columns 'file' and 'label'"
_EXTENSION = re.compile(r".\.\d{0,3}[A-Za-z][A-Za-z0-9]{0,7}$")
# Headings are compared in lower case, by their letters alone.
NAME_HEADING = re.compile(r"(?:image|img|audio|video)?(?:file)?(?:name|path|url)?s?(?<=..)")
LABEL_HEADING = re.compile(r"(?:label|class|category|target)(?:s|id|idx|index|name)?|cls")
_OTHER_HEADING = re.compile(
    r"|unnamed|(?:image|img|file|photo|sample|row)?(?:id|idx|index|no|nr|num|number)|row"
    r"|width|height|(?:file)?size|bytes|duration|date|split|fold|caption|text"
)


class Heading(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def _word(cell: str) -> str:
    return re.sub(r"[\W\d_]", "", cell.lower())


def has_extension(text: str) -> bool:
    """Whether text ends as a file's name does, and is no heading such as `file.name`."""
    is_heading = NAME_HEADING.fullmatch(_word(text)) or LABEL_HEADING.fullmatch(_word(text))
    return bool(_EXTENSION.search(text)) and not is_heading


def is_file_name(cell: str) -> bool:
    return "://" in cell or has_extension(cell)


def names_a_file(line: str) -> bool:
    return any(map(is_file_name, re.split(f'[{SEPARATORS}"]', line)))


def find_heading(top: Sequence[Line]) -> Heading | None:
    """Finds the heading among a list's first lines. A title may precede a clear one."""
    candidates = []
    for number, line in top:
        if names_a_file(line):
            break
        delimiter = max(table.DELIMITERS[:-1], key=line.count)
        delimiter = delimiter if delimiter in line else " "
        candidates.append(Heading(number, delimiter, table.cells_of(line.strip(" "), delimiter)))
    for heading, (_, line) in zip(candidates, top, strict=False):
        names_both = matching(heading, NAME_HEADING) and (
            matching(heading, LABEL_HEADING) or "y" in map(_word, heading.cells)
        )
        # `file,label,2024` is a heading if rows as wide follow it, and otherwise a file and label.
        below = top[min(len(candidates), len(top) - 1)][1]
        fits = names_a_file(below) and below.count(heading.delimiter) == len(heading.cells) - 1 > 1
        if names_both and (fits or not name_and_number(line)):
            return heading
    if not candidates:
        return None
    first, precedes_files = candidates[0], len(candidates) == 1 < len(top)
    if name_and_number(top[0][1]):
        # pandas numbers the columns that have no names.
        is_numbered = first.cells in (["0", "1"], ["", "0", "1"]) and first.delimiter != " "
        return first if is_numbered and precedes_files else None
    last = candidates[-1]
    if last.delimiter != " " and len(first.cells) < len(last.cells) and is_known(last):
        return last  # under a title
    return first if is_known(first) or (precedes_files and len(first.cells) > 1) else None


def is_known(heading: Heading) -> bool:
    """Whether it has a word that only a heading would."""
    words = NAME_HEADING, LABEL_HEADING, re.compile("y")
    return any(matching(heading, word) for word in words)


def matching(heading: Heading, words: re.Pattern[str]) -> list[int]:
    """The columns whose headings are among `words`."""
    return [column for column, cell in enumerate(heading.cells) if words.fullmatch(_word(cell))]


def name_column(heading: Heading, top: Sequence[Row]) -> int:
    by_heading = matching(heading, NAME_HEADING)
    by_content = [
        column
        for column in range(len(heading.cells))
        if any(column < len(cells) and is_file_name(cells[column]) for _, cells in top)
    ]
    columns = (
        matching(heading, re.compile("file"))
        or [column for column in by_heading if column in by_content]
        or by_content
        or by_heading
    )
    return _only(heading, columns, "file")


def label_column(heading: Heading, name: int) -> int | None:
    others = set(range(len(heading.cells))) - {name}
    unlikely = {c for c in matching(heading, _OTHER_HEADING) if not heading.cells[c].isdigit()}
    columns = (
        others.intersection(matching(heading, re.compile("label")))
        or others.intersection(matching(heading, LABEL_HEADING)) | _headed_y(heading, others)
        or others - unlikely
    )
    return _only(heading, sorted(columns), "label") if columns else None


def _headed_y(heading: Heading, columns: set[int]) -> set[int]:
    """The columns headed `y`, unless an `x` among them shows that it is a coordinate."""
    x, y = (columns.intersection(matching(heading, re.compile(word))) for word in "xy")
    return set() if x else y


def _only(heading: Heading, columns: Sequence[int], word: str) -> int:
    """The one column that may hold the files or the labels."""
    if len(columns) == 1:
        return columns[0]
    cells = [heading.cells[column] for column in columns] or heading.cells
    raise BadLine(
        heading.line,
        f"the heading does not say which of {', '.join(map(shown, cells[:8]))} is the {word}. "
        f"Name that column {word!r}, and no other",
    )
