"""What the environment changes in a name, as in webdataset: `${NAME}`, and `GOPEN_REWRITE`."""

import os
import re
from collections.abc import Iterator
from itertools import count

MAX_DEPTH, MAX_USES = 10, 10_000
REWRITE = "GOPEN_REWRITE"

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def substituted(text: str) -> str:
    """`text` with the variable `WDS_NAME` in place of each `${NAME}`, in their values too."""
    return _substituted(text, text.startswith("pipe:"), (), count(1)) if "${" in text else text


def _substituted(text: str, is_command: bool, within: tuple[str, ...], uses: Iterator[int]) -> str:
    def value(match: re.Match[str]) -> str:
        name = f"WDS_{match[1]}"
        if name not in os.environ:
            if is_command and match[1] in os.environ:
                return match[0]  # the shell's own
            raise ValueError(f"{match[0]} stands for the variable {name}, which is not set.")
        if name in within or len(within) == MAX_DEPTH:
            raise ValueError(f"{name} refers to itself, or lies over {MAX_DEPTH} variables deep.")
        if next(uses) > MAX_USES:
            raise ValueError(f"{name} is one of over {MAX_USES:,} variables in one URL, the limit.")
        return _substituted(os.environ[name], is_command, (*within, name), uses)

    return _VARIABLE.sub(value, text)


def rewritten(urls: list[str]) -> list[str]:
    """Each URL after the first of the rules `PATTERN=REPLACEMENT;...` that changes its start."""
    if not (text := os.environ.get(REWRITE)):
        return urls
    try:
        pairs = (rule.split("=", 1) for rule in text.split(";") if rule)
        rules = [(re.compile(f"^{pattern}"), replacement) for pattern, replacement in pairs]
        return [
            next((new for rule, to in rules if (new := rule.sub(to, url)) != url), url)
            for url in urls
        ]
    except (ValueError, re.error):
        pass  # its text may hold a secret
    raise ValueError(f"{REWRITE} must be like PATTERN=REPLACEMENT;PATTERN=REPLACEMENT.")
