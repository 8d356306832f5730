"""A progress bar for long work, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    title: str, total: int, wanted: bool | None, in_bytes: bool = True
) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each step. By default, shown only on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted):
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import DownloadColumn, MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        DownloadColumn() if in_bytes else MofNCompleteColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda step: bar.advance(task, step)
