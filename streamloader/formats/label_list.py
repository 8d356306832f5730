"""A list of files and their labels: `name label` on each line, as DALI and Caffe read it."""

import re
from collections.abc import Iterator

from .typed_text import lines_of

# A table of floats writes 7 as 7.0. But 7.000 may be seven thousand.
_LABEL = re.compile(r"""(["']?)([+-]?[0-9]{1,18})(?:\.0)?\1""")
_SEPARATORS = " \t,;\N{NO-BREAK SPACE}"


class BadList(Exception):
    """Its text follows the list's name."""


def parse(content: bytes | bytearray) -> Iterator[tuple[int, str, int]]:
    """Each entry's line, name and label. A line is read from its end, so names may hold spaces."""
    for number, line in lines_of(content):
        # Spreadsheets write empty cells as bare separators.
        line = line.strip(_SEPARATORS)
        if not line or line.startswith("# "):
            continue
        cut = max(map(line.rfind, _SEPARATORS))
        name, label = line[: max(cut, 0)].rstrip(_SEPARATORS), _LABEL.fullmatch(line, cut + 1)
        if len(name) > 1 and name[0] == name[-1] == '"':
            name = name[1:-1].replace('""', '"')
        if label and name and "\0" not in name:
            yield number, name, int(label[2])
        elif not line.startswith("#"):
            # The query of a link may be a signature.
            shown = re.sub(r"\?\S+|(?<=://)\S+@", "...", line)[:100]
            raise BadList(
                f"line {number}: {shown!r} is not a name and then a whole number, like "
                "'cat/1.jpg 0'. Correct it, or begin it with '# ' if it is a heading"
            )
