"""Globs: `*`, `?` and `[a-z]` within one folder, and `**` across folders."""

import re

_WILDCARD = re.compile(r"(?:\*{2,}/)+|\*+|\?|\[!?\]?[^\]/]{0,255}\]")

MAX_DEEP_WILDCARDS = 4  # each multiplies the time that a path can take


def is_literal(text: str) -> bool:
    """Whether it is no glob. Looking for single characters first is many times faster."""
    return not (("*" in text or "?" in text or "[" in text) and _WILDCARD.search(text))


def literal_start(pattern: str) -> str:
    """What precedes the first wildcard."""
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def is_deep(pattern: str) -> bool:
    """Whether it can match in further folders."""
    return "/" in pattern or "**" in pattern


def compiled(pattern: str) -> re.Pattern[str]:
    """The regular expression of a glob, to be matched against whole paths."""
    wildcards = _WILDCARD.findall(pattern)
    start, *literals = map(re.escape, _WILDCARD.split(pattern))
    if sum("**" in wildcard for wildcard in wildcards) > MAX_DEEP_WILDCARDS:
        raise ValueError(f"The glob {pattern[:200]!r} has ** over {MAX_DEEP_WILDCARDS} times.")
    runs: list[list[str]] = [["", start]]  # each star, and what follows it up to the next
    for wildcard, literal in zip(wildcards, literals, strict=True):
        if wildcard[0] == "*":
            runs.append([wildcard, literal])
        else:
            runs[-1][1] += _one_character(wildcard) + literal
    following = [*(star for star, _ in runs[1:]), ""]
    try:
        return re.compile("".join(map(_run, runs, following)), re.DOTALL)
    except re.error as error:
        raise ValueError(f"{pattern[:200]!r} is not a valid glob: {error.msg}.") from None


def _run(run: list[str], next_star: str) -> str:
    star, rest = run
    if star != "*":
        return ("(?:.*/)?" if star.endswith("/") else star and ".*") + rest
    # Before another *, the first place that fits is as good as any, so no other is tried.
    return f"(?>[^/]*?{rest})" if next_star == "*" else f"[^/]*{rest}"


def _one_character(wildcard: str) -> str:
    if wildcard == "?":
        return "[^/]"
    negated = wildcard.startswith("[!")
    members = "-".join(map(re.escape, wildcard[1 + negated : -1].split("-")))
    return f"[^/{members}]" if negated else f"[{members}]"
