"""The labels of a list as numbers, whether they are written so or as the names of classes."""

import array
import re
import unicodedata
from collections.abc import Collection, Sequence

from streamloader.runtime.quantities import counted

from .line_syntax import WHOLE_NUMBER, shown, whole_number
from .table import BadLine

_NOT_A_CLASS = re.compile(
    r"[\W\d_]+(?:[eE][+-]?\d+)?|#?N/?A|<NA>|n/a|NaN|nan|NULL|null|#[A-Z/0]+[!?]"
)
_CURE = "If it is a class as it stands, list all the classes in classes="


class UnknownClass(ValueError):
    """A label that the given classes lack. The message follows the argument's name."""


def composed(name: str) -> str:
    """The spelling in which classes are compared, since macOS takes accents apart."""
    return unicodedata.normalize("NFC", name)


def renumbered(
    labels: Sequence[int], names: Sequence[str] | None, classes: Sequence[str]
) -> "array.array[int]":
    """Labels that stand for `names`, as places in `classes`. Bare numbers are only checked."""
    used = sorted(set(labels))
    if names is None:
        if beyond := [label for label in used if not 0 <= label < len(classes)]:
            raise UnknownClass(
                f"names only 0 to {len(classes) - 1}, and the list has the label {beyond[0]}. "
                "Correct one of them."
            )
        return array.array("q", labels)
    places = {composed(name): place for place, name in enumerate(classes)}
    if unknown := [names[label] for label in used if composed(names[label]) not in places]:
        raise UnknownClass(
            f"lacks {counted(len(unknown), 'class')} of these files: {', '.join(unknown[:5])}. "
            "Add to the end of its list, or leave those files out."
        )
    new = {label: places[composed(names[label])] for label in used}
    return array.array("q", map(new.__getitem__, labels))


def numbered(
    labels: list[str], lines: Sequence[int], known: Collection[str] = ()
) -> tuple["array.array[int]", list[str] | None]:
    """The labels as numbers, and the classes if they were names.

    Those among `known` are names, whatever they look like, unless all are whole numbers.
    """
    numbers: dict[str, int] = {}
    names: dict[str, str] = {}
    distinct = dict.fromkeys(labels)
    known = set() if all(map(WHOLE_NUMBER.fullmatch, distinct)) else set(map(composed, known))
    for label in distinct:
        match = WHOLE_NUMBER.fullmatch(label)
        if composed(label) in known:
            names[label] = composed(label)
        elif match and (number := whole_number(match)) is not None:
            numbers[label] = number
        elif _NOT_A_CLASS.fullmatch(label):
            raise BadLine(
                lines[labels.index(label)],
                f"the label {shown(label)} is neither a plain whole number nor a class's name. "
                f"Write it like 7 or like cat, or remove the line. {_CURE}",
            )
        else:
            names[label] = composed(label)
        if numbers and names:
            raise BadLine(
                lines[labels.index(label)],
                f"the label {shown(label)} is {'a number' if match else 'a name'}, and "
                f"{shown(labels[0])} on line {lines[0]} is not. Make all of them whole numbers, "
                f"or all of them names. {_CURE}",
            )
    if not known:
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
                f"{lines[labels.index(other)]}. Spell them alike. {_CURE}",
            )
