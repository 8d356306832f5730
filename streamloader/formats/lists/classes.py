"""The labels of a list as numbers, whether they are written so or as the names of classes."""

import array
import re
import unicodedata
from collections.abc import Sequence

from .line_syntax import WHOLE_NUMBER, shown, whole_number
from .table import BadLine

_NOT_A_CLASS = re.compile(
    r"[\W\d_]+(?:[eE][+-]?\d+)?|#?N/?A|<NA>|n/a|NaN|nan|NULL|null|#[A-Z/0]+[!?]"
)


def numbered(
    labels: list[str], lines: Sequence[int]
) -> tuple["array.array[int]", list[str] | None]:
    """The labels as numbers, and the classes if they were names."""
    numbers: dict[str, int] = {}
    names: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        match = WHOLE_NUMBER.fullmatch(label)
        if match and (number := whole_number(match)) is not None:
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
