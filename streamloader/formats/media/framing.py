"""The errors of a file whose parts do not lie end to end."""

import re

# What MP4 and RIFF call a part. QuickTime begins some with ©.
FOUR_CHARACTERS = re.compile(rb"[ -~\xa9]{4}")


class BadMedia(Exception):
    """Why sound or video cannot be decoded. The message follows the member's name."""


class Damaged(BadMedia):
    """Other bytes lie where a part of the file should."""


def cut_short(size: int, needed: int) -> BadMedia:
    return BadMedia(f"is cut short: it has {size:,} bytes, and needs at least {needed:,}")


def damaged_at(byte: int) -> Damaged:
    return Damaged(f"is damaged at byte {byte:,}")
