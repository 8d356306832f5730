"""Small files that people type or export: any usual encoding, any line ends."""

import codecs


def text_of(content: bytes | bytearray) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    return content.decode("utf-8-sig", errors="surrogateescape")


def lines_of(content: bytes | bytearray) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    lines = text_of(content).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
