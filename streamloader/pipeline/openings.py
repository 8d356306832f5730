"""What a state decides of how its datasets are opened, and which of a loader's each one is."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from streamloader.runtime.errors import DataError
from streamloader.sources.mix import Recipe
from streamloader.sources.source import (
    ALONE,
    INDEXED,
    STREAMED,
    Incomparable,
    Movable,
    Opening,
    Source,
)

_NUMBERED = "numbered keys"


def fresh(recipe: Recipe, first_number: int = 0) -> list[Opening]:
    """Those of a run that begins."""
    count = len(recipe.leaves)
    return [
        Opening(first_number + place if count > 1 else ALONE, fraction, name)
        for place, (fraction, name) in enumerate(
            zip(recipe.window_fractions, recipe.names or [None] * count, strict=True)
        )
    ]


def is_served(wish: Opening, opening: Opening, source: Source) -> bool:
    """Whether opening a source anew for `wish` would change nothing."""
    about = source.description
    return (wish.number, wish.fraction) == (opening.number, opening.fraction) and (
        wish.mode is None
        or (
            wish.mode == about.mode
            and (wish.mode != INDEXED or wish.identity == about.identity)
            and _samples(wish.identity) == _samples(about.identity)
        )
    )


async def matched(
    saved: Sequence[Opening],
    sources: Sequence[Source],
    names: Sequence[str] | None,
    reopen: Callable[[int, Opening], Awaitable[Source]],
) -> list[int | None]:
    """Which saved dataset each source is, by its content. Those alike go by name, then in order."""
    found: list[int | None] = [None] * len(sources)
    left = dict(enumerate(saved))

    async def is_same(place: int, was: Opening) -> bool:
        about = sources[place].description
        return was.mode == about.mode and not change(was.identity, sources[place])

    async def is_namesake(place: int, was: Opening) -> bool:
        return names is not None and was.name == names[place] and await is_same(place, was)

    async def is_same_as_then(place: int, was: Opening) -> bool:
        """As data that has been given an index since, or whose default has changed."""
        if was.mode not in (STREAMED, sources[place].description.mode):
            return False
        try:
            source = await reopen(place, was)
        except DataError:
            return False
        return was.mode == source.description.mode and not change(was.identity, source)

    for fits in (*([is_namesake] if names else ()), is_same, is_same_as_then):
        for place in [place for place, number in enumerate(found) if number is None]:
            for number, was in left.items():
                if await fits(place, was):
                    found[place] = number
                    del left[number]
                    break
    return found


def change(was: Mapping[str, Any], source: Source) -> str:
    """How a source's content differs from a saved identity, in words that follow its name."""
    try:
        now = (
            source.identity_beside(was)
            if isinstance(source, Movable)
            else source.description.identity
        )
    except Incomparable as reason:
        return str(reason)
    changed = [name for name, value in now.items() if was.get(name) != value]
    if was.get(_NUMBERED) != now.get(_NUMBERED) and set(changed) <= {"content", _NUMBERED}:
        return (
            f"{'was' if was.get(_NUMBERED) else 'is now'} read through DALI's index of version "
            "1.1, which has no names, so its keys differ and its content cannot be compared. "
            "Use the same index for both runs: index= names the .idx files"
        )
    changes = "; ".join(f"{name} was {was.get(name)}, and is {now[name]}" for name in changed)
    return changes and f"is not the same ({changes})"


def _samples(identity: object) -> object:
    return identity.get("samples") if isinstance(identity, dict) else None
