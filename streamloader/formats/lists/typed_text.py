"""The text of files that people type or export, in any usual encoding and with any line ends."""

MAX_BYTES, MAX_LINES, MAX_LINE = 2**31, 50_000_000, 2**20  # the last in characters

Line = tuple[int, str]  # its number, from 1, and its text


class BadText(ValueError):
    """A typed file that cannot be read. The message follows the file's name."""


def text_of(content: bytes | bytearray) -> str:
    """A file's text, from UTF-8, UTF-16 with its byte-order mark, or else Windows-1252."""
    from charset_normalizer import from_bytes

    # With no sample to judge and no declaration to heed, the first encoding that fits every byte
    # wins. File names are not prose: judged as such, some valid UTF-8 loses to Windows-1252.
    match = from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match):
        raise BadText(
            "is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. "
            "Save it as plain text or CSV, in UTF-8"
        )
    return str(match)


def split_lines(text: str) -> list[str]:
    """Cuts text at LF, CRLF and CR. `str.splitlines` also cuts at what a name may hold."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise BadText(f"has over {MAX_LINES:,} lines, which is the limit. Split it")
    lines = text.split("\n")
    if len(longest := max(lines, key=len)) > MAX_LINE:
        raise BadText(
            f"has over {MAX_LINE:,} characters in line {lines.index(longest) + 1}, which is the "
            "limit. Put each entry on a line of its own"
        )
    return lines


def lines_of(content: bytes | bytearray) -> list[Line]:
    """The lines that are not blank, stripped, with their numbers."""
    lines = enumerate(map(str.strip, split_lines(text_of(content))), 1)
    return [(number, line) for number, line in lines if line]
