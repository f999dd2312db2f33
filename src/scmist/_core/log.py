"""The package's logger. Warnings show by default; the application decides about the rest."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_is_silent = ContextVar("is_silent", default=False)
_kept: ContextVar[tuple[list[str], list[dict[str, Any]]] | None] = ContextVar("kept", default=None)
"""The warnings of the running tool, and the records that it has written."""


class _Logger(logging.LoggerAdapter):
    """Sees every message before logging's levels do, so that what a result records does not depend on those."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if _is_silent.get():
            return
        if level >= logging.WARNING and (kept := _kept.get()):
            kept[0].append(str(msg) % args if args else str(msg))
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
    """Decorate a tool, so that the record of its result lists all that it warned of."""
    warnings: list[str] = []
    records: list[dict[str, Any]] = []
    with _setting(_kept, (warnings, records)):
        yield
    for record in records if warnings else ():
        record["warnings"] = list(dict.fromkeys(warnings))


def keep_warnings_in(record: dict[str, Any]) -> None:
    """Name a record that the running tool has written."""
    if kept := _kept.get():
        kept[1].append(record)
