"""Keeps names from listings and archives from acting on a terminal, or forging a line of a log."""

import logging


def printable(text: str) -> str:
    """Spells out escape codes, line breaks, and bytes that are not UTF-8."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class PrintableError(Exception):
    """An error whose message is one printable line, whatever names it quotes."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(printable(part) if isinstance(part, str) else part for part in parts))


def _escape(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if not message.isprintable():
        record.msg, record.args = printable(message), ()
    return True


# On the logger, so that it comes before any handler that the application adds.
logging.getLogger("streamloader").addFilter(_escape)
