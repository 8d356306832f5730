"""A list of files and their labels: `name label` lines as DALI and Caffe read them, or a table.

The first lines say which it is, and every other line must then be of the same form.
"""

import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from . import table
from .classes import numbered
from .headings import (
    HEADING_CURE,
    LABEL_HEADING,
    Heading,
    find_heading,
    has_extension,
    is_file_name,
    is_known,
    label_column,
    matching,
    name_column,
    names_a_file,
)
from .line_syntax import EXCEL_HINT, entry_lines, name_and_number, shown, whole_lines
from .table import BadLine, Row
from .typed_text import Line

_LINES_SEARCHED = 32  # for the heading, and for the column of names


@dataclass
class LabelList:
    """The entries of a list, column by column."""

    names: list[str] = field(default_factory=list)
    lines: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    labels: "array.array[int] | None" = None  # None if it has only names
    classes: list[str] | None = None  # in the order of their labels, if it names them
    unread: list[str] = field(default_factory=list)  # the headings of its other columns


def parse(lines: Sequence[str], classes: Collection[str] = ()) -> LabelList:
    """Reads a list of any form. Class names are numbered in sorted order, as class folders are.

    `classes` are known to be names, whatever they look like.
    """
    top = list(islice(entry_lines(lines), _LINES_SEARCHED))
    if not top:
        return LabelList()
    if heading := find_heading(top):
        return _with_heading(lines, heading, classes)
    if (entry := name_and_number(top[0][1])) and not _ends_in_a_class(entry[0]):
        return _names_and_numbers(entry_lines(lines))
    return _without_heading(lines, *top[0], classes)


def _ends_in_a_class(name: str) -> bool:
    """Whether a line, less its number, is a file and the start of a class like `Boeing 737`."""
    file, _, rest = name.replace("\t", ",").replace(";", ",").partition(",")
    starts_a_word = rest.strip()[:1].isalpha() and "," not in rest
    return starts_a_word and has_extension(file) and not has_extension(rest)


def parse_names(lines: Sequence[str]) -> LabelList:
    """Reads a list in which each whole line is a name."""
    found = LabelList()
    for number, name in whole_lines(lines):
        if name.endswith((",", ";")):
            raise BadLine(number, f"the label is empty in {shown(name)}. Fill it in")
        if found.names and name_and_number(name):
            raise BadLine(
                found.lines[0],
                f"{shown(found.names[0])} has no label, and line {number} has one. Give it one, "
                "or begin it with '# ' if it names no file",
            )
        found.names.append(name)
        found.lines.append(number)
    return found


def _is_comment(line: str) -> bool:
    """Whether a line of a table is a comment. A name may begin with # too, but not with '# '."""
    if not line.startswith("#"):
        return line[:-1] == EXCEL_HINT
    return line.startswith("# ") or not names_a_file(line)


def _names_and_numbers(lines: Iterable[Line]) -> LabelList:
    found, labels = LabelList(), array.array("q")
    for number, line in lines:
        if entry := name_and_number(line):
            found.names.append(entry[0])
            found.lines.append(number)
            labels.append(entry[1])
        else:
            raise BadLine(
                number,
                f"{shown(line.strip())} is not a name and then a whole number, like "
                "'cat/1.jpg 0', as the lines before it are. Correct it, or begin it with '# ' if "
                f"it names no file. If the list is a table, {HEADING_CURE}",
            )
    found.labels = labels
    return found


def _with_heading(lines: Sequence[str], heading: Heading, classes: Collection[str]) -> LabelList:
    def rows() -> Iterator[Row]:
        # A lone heading has no delimiter, and the names below it may hold spaces.
        delimiter = heading.delimiter if len(heading.cells) > 1 else "\t"
        below = table.rows(lines, heading.line + 1, delimiter, _is_comment)
        # Tables that were joined end to end repeat it.
        return (row for row in below if row[1] != heading.cells)

    if not (top := list(islice(rows(), _LINES_SEARCHED))):
        return LabelList()
    name = name_column(heading, top)
    label = label_column(heading, name)
    is_pair = (name, label, len(heading.cells)) == (0, 1, 2)
    if is_pair and heading.delimiter == " " and name_and_number(lines[top[0][0] - 1]):
        return _names_and_numbers(entry_lines(lines, heading.line + 1))
    found = _from_rows(rows(), len(heading.cells), name, label, classes)
    found.unread = [c for n, c in enumerate(heading.cells) if c and n not in (name, label)]
    is_guessed = (
        label is not None and label < name and label not in matching(heading, LABEL_HEADING)
    )
    if is_guessed and not found.classes and _are_row_numbers(found.labels or ()):
        raise BadLine(
            heading.line,
            f"the column {shown(heading.cells[label or 0])} counts up, so it may be row numbers. "
            "If it is the labels, name it 'label'",
        )
    if found.classes and not is_known(heading):
        raise BadLine(
            heading.line,
            f"{shown(lines[heading.line - 1])} may be a heading, or a file and its class. Unless "
            f"it is a file, remove it. Then {HEADING_CURE}",
        )
    return found


def _without_heading(
    lines: Sequence[str], number: int, line: str, classes: Collection[str]
) -> LabelList:
    """Reads names alone, or two columns of which the first row tells the order."""
    for delimiter in table.DELIMITERS:
        cells = table.cells_of(line.strip(" "), delimiter)
        names = [column for column, cell in enumerate(cells) if is_file_name(cell)]
        if len(cells) < 2 or not names:
            continue
        is_last = names[-1] == len(cells) - 1
        if delimiter == " " and is_last and not (len(cells) == 2 and cells[0].isdecimal()):
            break  # a name with spaces in it
        if len(cells) > 2 or len(names) > 1:
            raise BadLine(
                number,
                f"{shown(line)} has {len(cells)} columns, and nothing says which is the label. "
                f"Put any name or class that holds a {delimiter!r} in quotes, and {HEADING_CURE}",
            )
        rows = table.rows(lines, 1, delimiter, _is_comment)
        found = _from_rows(rows, 2, names[0], 1 - names[0], classes)
        if is_last and not found.classes and _are_row_numbers(found.labels or ()):
            raise BadLine(
                number,
                f"the first column counts up from {shown(cells[0])}, so it may be row numbers. "
                f"If it is labels, begin the list with the heading {f'label{delimiter}file'!r}",
            )
        return found
    return parse_names(lines)


def _are_row_numbers(labels: Sequence[int]) -> bool:
    counts_up = all(label == row for row, label in enumerate(labels, labels[0]))
    return len(labels) > 1 and labels[0] in (0, 1) and counts_up


def _from_rows(
    rows: Iterable[Row], width: int, name: int, label: int | None, classes: Collection[str]
) -> LabelList:
    """Takes the columns `name` and `label` of a table that has `width` columns."""
    found, labels = LabelList(), []
    for number, cells in rows:
        if len(cells) > width:
            raise BadLine(
                number,
                f"{shown(cells[width])} is beyond the list's {width} columns. Put any cell that "
                "holds the separator in quotes, or give each column a heading",
            )
        cells += [""] * (width - len(cells))
        if not cells[name]:
            raise BadLine(number, "the file's name is empty. Fill it in, or remove the line")
        if label is not None:
            if not cells[label]:
                raise BadLine(
                    number,
                    f"the label is empty for {shown(cells[name])}. Fill it in, or remove the line",
                )
            labels.append(cells[label])
        found.names.append(cells[name])
        found.lines.append(number)
    if label is not None:
        found.labels, found.classes = numbered(labels, found.lines, classes)
    return found
