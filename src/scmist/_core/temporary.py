"""Temporary folders that do not outlive the job, however it ends."""

import os
import shutil
import signal
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

HIDDEN = ".scmist-"
_LOCK = "lock"
# What a batch scheduler and a closed terminal send. By default they end Python without any cleaning up.
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def temporary_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new folder, and remove it afterwards, also when the process is told to end."""
    with _ending_deferred(), tempfile.TemporaryDirectory(dir=parent, prefix=prefix, ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """Yield a hidden folder beside `target`. Writers of one target take turns, and clear what killed ones left."""
    prefix = f"{HIDDEN}{zlib.crc32(os.fsencode(target.name)):08x}"
    with _ending_deferred(), _turn(target.with_name(f"{prefix}.lock")) as alone:
        if alone:
            for leftover in target.parent.glob(f"{prefix}-*"):
                shutil.rmtree(leftover, ignore_errors=True)
        with temporary_folder(target.parent, f"{prefix}-") as folder:
            yield folder


class HeldFolder:
    """A new folder that lasts as long as this object. Making one clears those whose processes were killed."""

    def __init__(self, parent: Path, prefix: str) -> None:
        for path in parent.glob(f"{prefix}*"):
            # Those of other users cannot be looked into.
            with suppress(OSError):
                if (path / _LOCK).exists() and (abandoned := _acquire(path / _LOCK, wait=False)):
                    _remove(path, os.getpid(), abandoned)
        self.path, self._owner = Path(tempfile.mkdtemp(dir=parent, prefix=prefix)).resolve(), os.getpid()
        weakref.finalize(self, _remove, self.path, self._owner, _acquire(self.path / _LOCK))

    def remove(self, part: Path) -> None:
        """Remove a folder inside this one."""
        _remove(part, self._owner)


def _remove(folder: Path, owner: int, lock: BaseFileLock | None = None) -> None:
    if os.getpid() == owner:  # A forked process inherits the objects, but not the folders.
        if lock:
            lock.release()
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _turn(path: Path) -> Iterator[bool]:
    """Wait for the lock at `path`, and yield whether it is held."""
    lock = _acquire(path)
    try:
        yield lock is not None
    finally:
        # The file goes while it is still locked. filelock tries again if the file that it locks has been removed, and
        # on Windows, where an open file cannot be, it removes the file itself.
        with suppress(OSError):
            path.unlink()
        if lock:
            lock.release()


def _acquire(path: Path, *, wait: bool = True) -> BaseFileLock | None:
    """Return the lock at `path`, or None if it is not to be had: some cluster file systems have no locks."""
    # A marker file in place of a lock would outlast a job that is killed on another node, and block all later ones.
    lock = FileLock(path, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except PermissionError:
        raise
    except OSError:
        return None
    return lock


@contextmanager
def _ending_deferred() -> Iterator[None]:
    """Let a signal that ends the process unwind the block first. Handlers that the program set are left alone."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [each for each in _ENDINGS if in_main_thread and signal.getsignal(each) == signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        if not received:
            received.append(number)
            raise SystemExit(128 + number)

    try:
        for each in taken:
            signal.signal(each, unwind)
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
