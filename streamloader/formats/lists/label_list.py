"""A list of files and their labels: `name label` lines as DALI and Caffe read them, or a table.

The first lines say which it is, and every other line must then be of the same form.
"""

import array
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from . import table
from .table import BadLine, Row
from .typed_text import Line

HEADING_CURE = "begin the list with a heading that names two of its columns 'file' and 'label'"

_SEPARATORS = " \t,;\N{NO-BREAK SPACE}"
# A table of floats writes 7 as 7.0, or as 7,0. But 7.000 may be seven thousand.
# numpy.savetxt writes it as 7.000000000000000000e+00.
_WHOLE_NUMBER = re.compile(
    r"""(?P<quote>["']?)(?:(?P<number>[+-]?\d{1,18})(?:[.,](?:00?|0{4,}))?"""
    r"|(?P<scientific>[+-]?\d(?:\.\d{1,30})?[eE]\+(?:0\d|1[0-4])))(?P=quote)"
)
_NAME_AND_NUMBER = re.compile(
    rf"(?P<name>.*[^{_SEPARATORS}])[{_SEPARATORS}]++{_WHOLE_NUMBER.pattern}"
)
_NOT_A_CLASS = re.compile(
    r"[\W\d_]+(?:[eE][+-]?\d+)?|#?N/?A|<NA>|n/a|NaN|nan|NULL|null|#[A-Z/0]+[!?]"
)
_EXTENSION = re.compile(r".\.\d{0,3}[A-Za-z][A-Za-z0-9]{0,7}$")

# Headings are compared in lower case, by their letters alone.
_NAME_HEADING = re.compile(r"(?:image|img|audio|video)?(?:file)?(?:name|path|url)?s?(?<=..)")
_LABEL_HEADING = re.compile(r"(?:label|class|category|target)(?:s|id|idx|index|name)?|cls|y")
_OTHER_HEADING = re.compile(r"|unnamed|index|id|width|height|size|split|fold|caption|text")
_EXCEL_HINT = "sep="  # a line that tells Excel the delimiter, which follows it
_LINES_SEARCHED = 32  # for the heading, and for the column of names


@dataclass
class LabelList:
    """The entries of a list, column by column."""

    names: list[str] = field(default_factory=list)
    lines: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    labels: "array.array[int] | None" = None  # None if it has only names
    classes: list[str] | None = None  # in the order of their labels, if it names them


class _Heading(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def parse(lines: Sequence[str]) -> LabelList:
    """Reads a list of any form. Class names are numbered in sorted order, as class folders are."""
    top = list(islice(_entry_lines(lines), _LINES_SEARCHED))
    if not top:
        return LabelList()
    if heading := _heading(top):
        return _with_heading(lines, heading)
    if _name_and_number(top[0][1]):
        return _names_and_numbers(_entry_lines(lines))
    return _without_heading(lines, *top[0])


def parse_names(lines: Sequence[str]) -> LabelList:
    """Reads a list in which each whole line is a name."""
    found = LabelList()
    for number, name in whole_lines(lines):
        if name.endswith((",", ";")):
            raise BadLine(number, f"the label is empty in {shown(name)}. Fill it in")
        if found.names and _name_and_number(name):
            raise BadLine(
                found.lines[0],
                f"{shown(found.names[0])} has no label, and line {number} has one. Give it one, "
                "or begin it with '# ' if it names no file",
            )
        found.names.append(name)
        found.lines.append(number)
    return found


def whole_lines(lines: Sequence[str]) -> Iterator[Line]:
    """Each line that is no comment, read as one name."""
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.strip(_SEPARATORS) and not line.startswith("# "):
            yield number, _unquoted(line)


def shown(text: str) -> str:
    """Text from a list, quoted and safe to print. The query of a link may be a signature."""
    return repr(re.sub(r"\?\S+|(?<=://)\S+@", "...", text[:4096])[:100])


def _entry_lines(lines: Sequence[str], first: int = 1) -> Iterator[Line]:
    """The lines that are neither comments nor empty rows."""
    for number, line in enumerate(islice(lines, first - 1, None), first):
        bare = line.strip().strip(_SEPARATORS)
        if bare not in ("", _EXCEL_HINT) and (
            bare[0] != "#" or (bare[:2] != "# " and _name_and_number(bare))
        ):
            yield number, line


def _is_comment(line: str) -> bool:
    """Whether a line of a table is a comment. A name may begin with # too, but not with '# '."""
    if not line.startswith("#"):
        return line[:-1] == _EXCEL_HINT
    return line.startswith("# ") or not _names_a_file(line)


def _name_and_number(line: str) -> tuple[str, int] | None:
    """Reads a `name label` line from its end, so that the name may hold any separator."""
    match = _NAME_AND_NUMBER.fullmatch(line.strip().strip(_SEPARATORS))
    if match and (name := _unquoted(match["name"])) and (number := _whole(match)) is not None:
        return name, number
    return None


def _whole(match: re.Match[str]) -> int | None:
    """The number that was matched, unless it has a fraction or, like 1.2E+03, may be rounded."""
    if match["number"]:
        return int(match["number"])
    number = Decimal(match["scientific"])
    return int(number) if number == int(number) and int(number.as_tuple().exponent) <= 0 else None


def _unquoted(name: str) -> str:
    is_quoted = len(name) > 1 and name[0] == name[-1] == '"'
    return name[1:-1].replace('""', '"') if is_quoted else name


def _names_and_numbers(lines: Iterable[Line]) -> LabelList:
    found, labels = LabelList(), array.array("q")
    for number, line in lines:
        if entry := _name_and_number(line):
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


def _word(cell: str) -> str:
    return re.sub(r"[\W\d_]", "", cell.lower())


def has_extension(text: str) -> bool:
    """Whether text ends as a file's name does, and is no heading such as `file.name`."""
    is_heading = _NAME_HEADING.fullmatch(_word(text)) or _LABEL_HEADING.fullmatch(_word(text))
    return bool(_EXTENSION.search(text)) and not is_heading


def _is_file_name(cell: str) -> bool:
    return "://" in cell or has_extension(cell)


def _names_a_file(line: str) -> bool:
    return any(map(_is_file_name, re.split(f'[{_SEPARATORS}"]', line)))


def _heading(top: Sequence[Line]) -> _Heading | None:
    """Finds the heading among a list's first lines. A title may precede a clear one."""
    candidates = []
    for number, line in top:
        if _names_a_file(line):
            break
        delimiter = max(table.DELIMITERS[:-1], key=line.count)
        delimiter = delimiter if delimiter in line else " "
        candidates.append(_Heading(number, delimiter, table.cells_of(line.strip(" "), delimiter)))
    for heading, (_, line) in zip(candidates, top, strict=False):
        names_both = _matching(heading, _NAME_HEADING) and _matching(heading, _LABEL_HEADING)
        # `file,label,2024` is a heading if rows as wide follow it, and otherwise a file and label.
        below = top[min(len(candidates), len(top) - 1)][1]
        fits = _names_a_file(below) and below.count(heading.delimiter) == len(heading.cells) - 1 > 1
        if names_both and (fits or not _name_and_number(line)):
            return heading
    if not candidates:
        return None
    first, precedes_files = candidates[0], len(candidates) == 1 < len(top)
    if _name_and_number(top[0][1]):
        # pandas numbers the columns that have no names.
        is_numbered = first.cells in (["0", "1"], ["", "0", "1"]) and first.delimiter != " "
        return first if is_numbered and precedes_files else None
    is_known = _matching(first, _NAME_HEADING) or _matching(first, _LABEL_HEADING)
    return first if is_known or (precedes_files and len(first.cells) > 1) else None


def _matching(heading: _Heading, words: re.Pattern[str]) -> list[int]:
    """The columns whose headings are among `words`."""
    return [column for column, cell in enumerate(heading.cells) if words.fullmatch(_word(cell))]


def _with_heading(lines: Sequence[str], heading: _Heading) -> LabelList:
    def rows() -> Iterator[Row]:
        # A lone heading has no delimiter, and the names below it may hold spaces.
        delimiter = heading.delimiter if len(heading.cells) > 1 else "\t"
        below = table.rows(lines, heading.line + 1, delimiter, _is_comment)
        # Tables that were joined end to end repeat it.
        return (row for row in below if row[1] != heading.cells)

    if not (top := list(islice(rows(), _LINES_SEARCHED))):
        return LabelList()
    name = _name_column(heading, top)
    label = _label_column(heading, name)
    is_pair = (name, label, len(heading.cells)) == (0, 1, 2)
    if is_pair and heading.delimiter == " " and _name_and_number(lines[top[0][0] - 1]):
        return _names_and_numbers(_entry_lines(lines, heading.line + 1))
    found = _from_rows(rows(), len(heading.cells), name, label)
    if found.classes and not (
        _matching(heading, _NAME_HEADING) or _matching(heading, _LABEL_HEADING)
    ):
        raise BadLine(
            heading.line,
            f"{shown(lines[heading.line - 1])} may be a heading, or a file and its class. Unless "
            f"it is a file, remove it. Then {HEADING_CURE}",
        )
    return found


def _name_column(heading: _Heading, top: Sequence[Row]) -> int:
    by_heading = _matching(heading, _NAME_HEADING)
    by_content = [
        column
        for column in range(len(heading.cells))
        if any(column < len(cells) and _is_file_name(cells[column]) for _, cells in top)
    ]
    columns = (
        _matching(heading, re.compile("file"))
        or [column for column in by_heading if column in by_content]
        or by_content
        or by_heading
    )
    return _only(heading, columns, "file")


def _label_column(heading: _Heading, name: int) -> int | None:
    others = set(range(len(heading.cells))) - {name}
    unlikely = {c for c in _matching(heading, _OTHER_HEADING) if not heading.cells[c].isdigit()}
    columns = (
        others.intersection(_matching(heading, re.compile("label")))
        or others.intersection(_matching(heading, _LABEL_HEADING))
        or others - unlikely
    )
    return _only(heading, sorted(columns), "label") if columns else None


def _only(heading: _Heading, columns: Sequence[int], word: str) -> int:
    """The one column that may hold the files or the labels."""
    if len(columns) == 1:
        return columns[0]
    cells = [heading.cells[column] for column in columns] or heading.cells
    raise BadLine(
        heading.line,
        f"the heading does not say which of {', '.join(map(shown, cells[:8]))} is the {word}. "
        f"Name that column {word!r}, and no other",
    )


def _without_heading(lines: Sequence[str], number: int, line: str) -> LabelList:
    """Reads names alone, or two columns of which the first row tells the order."""
    for delimiter in table.DELIMITERS:
        cells = table.cells_of(line.strip(" "), delimiter)
        names = [column for column, cell in enumerate(cells) if _is_file_name(cell)]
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
        found = _from_rows(table.rows(lines, 1, delimiter, _is_comment), 2, names[0], 1 - names[0])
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


def _from_rows(rows: Iterable[Row], width: int, name: int, label: int | None) -> LabelList:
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
        found.labels, found.classes = _numbered(labels, found.lines)
    return found


def _numbered(
    labels: list[str], lines: Sequence[int]
) -> tuple["array.array[int]", list[str] | None]:
    """The labels as numbers, and the classes if they were names."""
    numbers: dict[str, int] = {}
    names: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        match = _WHOLE_NUMBER.fullmatch(label)
        if match and (number := _whole(match)) is not None:
            numbers[label] = number
        elif _NOT_A_CLASS.fullmatch(label):
            raise BadLine(
                lines[labels.index(label)],
                f"the label {shown(label)} is neither a plain whole number nor a class's name. "
                "Write it like 7 or like cat, or remove the line",
            )
        else:
            names[label] = unicodedata.normalize("NFC", label)
        if numbers and names:
            raise BadLine(
                lines[labels.index(label)],
                f"the label {shown(label)} is {'a number' if match else 'a name'}, and "
                f"{shown(labels[0])} on line {lines[0]} is not. Make all of them whole numbers, "
                "or all of them names",
            )
    _require_distinct(names, labels, lines)
    classes = sorted(set(names.values()))
    by_class = {name: number for number, name in enumerate(classes)}
    numbers |= {label: by_class[name] for label, name in names.items()}
    return array.array("q", map(numbers.__getitem__, labels)), classes or None


def _require_distinct(names: dict[str, str], labels: list[str], lines: Sequence[int]) -> None:
    """Raises for classes like `cat` and `Cat.`, which are more often one than two."""
    first: dict[str, str] = {}
    for label, name in names.items():
        folded = "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if names[other := first.setdefault(folded, label)] != name:
            raise BadLine(
                lines[labels.index(label)],
                f"the class {shown(label)} is nearly {shown(other)}, on line "
                f"{lines[labels.index(other)]}. Spell them alike, or if they are two classes, "
                "rename one",
            )
