"""Measures a brace pattern without expanding it, since a few digits can stand for terabytes."""

import re
import string
from typing import NamedTuple

MAX_DEPTH = 32

_TOKEN = re.compile(r"\\.?|[{},]|[^\\{},]+", flags=re.DOTALL)
_RANGE = re.compile(r"(?:(-?\d+)\.\.(-?\d+)|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?(\d+))?\n?")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_COUNTLESS = 10**18  # counting stops here


class BadBraces(ValueError):
    """A pattern that cannot be expanded. The message follows "The braces in" and the pattern."""


class Size(NamedTuple):
    """What a pattern stands for."""

    names: int
    longest: int  # no name has more characters


class _Group:
    """The alternatives of one pair of braces, as far as they have been read."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.ended, self.last = Size(0, 0), Size(1, 0)  # before the last comma, and after it

    def append(self, size: Size) -> None:
        names = min(self.last.names * size.names, _COUNTLESS)
        self.last = Size(names, self.last.longest + size.longest)

    def size(self) -> Size:
        return Size(self.ended.names + self.last.names, max(self.ended.longest, self.last.longest))


def size_of(pattern: str) -> Size:
    """How many names `braceexpand` makes of a pattern."""
    groups = [_Group(0)]
    for token in _TOKEN.finditer(pattern):
        group, is_inside = groups[-1], len(groups) > 1
        if token[0] == "{":
            if len(groups) > MAX_DEPTH:
                raise BadBraces(f"are nested over {MAX_DEPTH} deep")
            groups.append(_Group(token.end()))
        elif token[0] == "}":
            if not is_inside:
                raise BadBraces("are unbalanced")
            groups.pop()
            size = _range(_RANGE.fullmatch(pattern, group.start, token.start())) or group.size()
            groups[-1].append(Size(size.names, size.longest + len("{}")))
        elif token[0] == "," and is_inside:
            group.ended, group.last = group.size(), Size(1, 0)
        else:
            group.append(Size(1, len(token[0])))
    if len(groups) > 1:
        raise BadBraces("are unbalanced")
    return groups[0].size()


def escaped(name: str) -> str:
    """A pattern that stands for `name` alone."""
    return re.sub(r"[\\{}]", r"\\\g<0>", name)


def _range(match: re.Match[str] | None) -> Size | None:
    if not match:
        return None
    first, last, first_letter, last_letter, step = match.groups("")
    if max(map(len, (first, last, step))) > 100:
        raise BadBraces("hold a number of over 100 digits")
    if first:
        distance = int(last) - int(first)
    else:
        distance = _LETTERS.index(last_letter) - _LETTERS.index(first_letter)
    return Size(abs(distance) // (int(step or 1) or 1) + 1, max(len(first), len(last), 1))
