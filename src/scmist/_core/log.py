"""The package's logger. Warnings show by default; the application decides about the rest."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("scmist")


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's messages, as when a design is checked again and has had its say."""
    thread = threading.get_ident()

    def is_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_elsewhere)
    try:
        yield
    finally:
        logger.removeFilter(is_elsewhere)
