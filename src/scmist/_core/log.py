"""The package's logger. Warnings show by default; the application decides about the rest."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_is_silent = ContextVar("is_silent", default=False)
_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class _Logger(logging.LoggerAdapter):
    """Sees every message before logging's levels do, so that what a result records does not depend on those."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if _is_silent.get():
            return
        if level >= logging.WARNING and (kept := _warnings.get()) is not None:
            kept.append(str(msg) % args if args else str(msg))
        super().log(level, msg, *args, stacklevel=2, **kwargs)


logger = _Logger(logging.getLogger("scmist"))


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's messages, as when a design is checked again and has had its say."""
    with _setting(_is_silent, True):
        yield


@contextmanager
def keeping_warnings() -> Iterator[None]:
    """Keep this thread's warnings for `kept_warnings`. As a decorator, it lets a tool store them with its result."""
    with _setting(_warnings, []):
        yield


def kept_warnings() -> list[str]:
    """Return the distinct warnings so far, within `keeping_warnings`."""
    return list(dict.fromkeys(_warnings.get() or ()))
