"""One call of a user's function, and what becomes of its errors."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from streamloader.runtime.printable import printable

Call = tuple[Any, dict[str, Any]]  # the one argument, and any keywords


class Raised:
    """The result of a call that raised."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def attempt(fn: Callable[..., Any], call: Call) -> Any:
    try:
        return fn(call[0], **call[1])
    except BaseException as error:
        return Raised(contained(error))


def contained(error: BaseException) -> Exception:
    """`error` as an `Exception`: SystemExit or a stray CancelledError would end the loader's loop.

    The cancellation of the calling task itself is raised again.
    """
    if isinstance(error, Exception):
        return error
    if isinstance(error, asyncio.CancelledError | GeneratorExit) and _is_being_cancelled():
        raise error
    wrapper = RuntimeError(f"The function raised {error!r}.")
    wrapper.__cause__ = error
    return wrapper


def reported(error: Exception, who: str, where: str = "") -> Exception:
    """The error of the user's function `who`, as the trainer's loop is to raise it."""
    if isinstance(error, StopIteration | StopAsyncIteration):
        # Raised as it is, it would end that loop in silence.
        cause, error = error, RuntimeError(f"{who} raised {type(error).__name__}.")
        error.__cause__ = cause
    error.add_note(printable(f"In {who}, {where}." if where else f"In {who}."))
    return error


def _is_being_cancelled() -> bool:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return False
    return task is None or task.cancelling() > 0


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
