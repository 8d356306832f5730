"""The tags and the padding around a file of sound."""

TAGS = (b"TAG", b"ID3", b"APETAGEX", b"LYRICS")
_APE_FOOTER = 32  # bytes


def after_tags(data: bytes, at: int = 0) -> int:
    """The end of any ID3v2 tags at `at`."""
    while data.startswith(b"ID3", at) and at + 10 <= len(data):
        size = sum((byte & 127) << 7 * n for n, byte in enumerate(data[at + 9 : at + 5 : -1]))
        at += 10 + size + (10 if data[at + 5] & 16 else 0)
    return at


def is_trailer(data: bytes, at: int) -> bool:
    """Whether only padding and tags follow the frame that ends at `at`.

    Padding begins after a frame. The zeros of an unfinished download begin within one.
    """
    rest = data[at:] if data[at - 1 : at] == b"\0" else data[at:].lstrip(b"\0")
    return rest in (b"", b"\n", b"\r\n") or rest.startswith(TAGS) or _begins_ape_items(data, at)


def _begins_ape_items(data: bytes, at: int) -> bool:
    """An APE tag need have no header. Its footer states its size."""
    footer = data.rfind(b"APETAGEX", at)
    size = int.from_bytes(data[footer + 12 : footer + 16], "little")
    return footer >= 0 and footer + _APE_FOOTER - size == at
