"""The `set_epoch`, `state_dict` and `load_state_dict` of an iterable that has them."""

import ast
import copy
import inspect
import logging
from typing import Any

from .user_code import UserCode

log = logging.getLogger("streamloader")

_MAX_STATE = 2**16  # characters, since it is taken all the time, and every checkpoint holds it


class OwnState:
    """Puts an iterable where a pass is to begin. Its methods run on the iterable's thread."""

    def __init__(self, code: UserCode) -> None:
        self._name, self._iterable = code.name, code.fn
        self._has_epochs = self._has("set_epoch")
        self._has_state = self._has("state_dict") and self._has("load_state_dict")
        self.can_resume = self._has_state and not _has_shuffle_buffer(code.fn)
        self._origin: Any = None  # the state in which it was found
        self._cycle: int | None = None  # of the last pass
        self._was_loaded = self._was_parsed = False

    @property
    def is_used(self) -> bool:
        return self._has_epochs or self._has_state

    def begin(self, cycle: int, sets_epoch: bool, state: str | None) -> None:
        if self._has_state and self._cycle is None:
            self._origin = _as_start(copy.deepcopy(self._iterable.state_dict()))
        elif self._has_state and self._cycle is not None and cycle <= self._cycle:
            self._rewind()
        self._cycle = cycle
        if self._has_epochs and sets_epoch:
            self._iterable.set_epoch(cycle)
        if state is not None:
            self._was_loaded = True
            self._iterable.load_state_dict(ast.literal_eval(state))

    def resumed(self) -> None:
        """Hugging Face keeps a loaded state for every later iterator, whoever makes that."""
        if _is_hugging_faces(self._origin):
            self._rewind()

    def end(self, is_whole: bool) -> None:
        """Sees that the next pass does not begin at a loaded state, or where this one was left.

        One with no `set_epoch` may count the epochs in its state, so it is otherwise left alone.
        """
        has_begun = self._has_state and self._cycle is not None
        if has_begun and (self._was_loaded or (self._has_epochs and not is_whole)):
            self._rewind()

    def text(self) -> str | None:
        """Its state as a Python literal, since JSON would change tuples and int keys."""
        text = repr(self._iterable.state_dict())
        if len(text) <= _MAX_STATE and (self._was_parsed or _is_literal(text)):
            self._was_parsed = True
            return text
        log.warning(
            "A resume will read %s again from its beginning, since its state_dict() is over 64 "
            "KiB, or holds more than plain dicts, lists, tuples, numbers, text and bytes.",
            self._name,
        )
        self.can_resume = False
        return None

    def _rewind(self) -> None:
        self._was_loaded = False
        self._iterable.load_state_dict(copy.deepcopy(self._origin))

    def _has(self, name: str) -> bool:
        method = getattr(self._iterable, name, None)
        return callable(method) and not inspect.iscoroutinefunction(method)


def _is_literal(text: str) -> bool:
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return False
    return True


def _is_hugging_faces(state: Any) -> bool:
    return isinstance(state, dict) and {"examples_iterable", "epoch"} <= state.keys()


def _as_start(state: Any) -> Any:
    """Voids Hugging Face's part of a state, which says how far its last iterator went.

    Its next one begins anew, and it ignores a state of another epoch.
    """
    if _is_hugging_faces(state):
        state["epoch"] = -1
    elif isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            _as_start(part)
    return state


def _has_shuffle_buffer(step: object) -> bool:
    """Whether a Hugging Face dataset has one anywhere. Its state leaves those samples out.

    A checksum could miss that, where the shuffled part is rare in a blend.
    """
    inner = [getattr(step, "_ex_iterable", None), getattr(step, "ex_iterable", None)]
    inner += getattr(step, "ex_iterables", [])
    return type(step).__name__ == "BufferShuffledExamplesIterable" or any(
        _has_shuffle_buffer(each) for each in inner if each is not None
    )
