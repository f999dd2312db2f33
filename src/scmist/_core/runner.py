"""An ordered, bounded, interruptible map."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

import numpy as np
from threadpoolctl import ThreadpoolController

from .checks import check_integer

# In a notebook without ipywidgets the bar is plain text, which is nothing to warn of.
with warnings.catch_warnings(action="ignore"):
    from tqdm.auto import tqdm

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")
Submit = Callable[[Any], Any]
GRACE_SECONDS = 2
"""How long an error or Ctrl-C waits for running blocks. One that is being compiled cannot be stopped."""
_worker = threading.local()


def stop_if_cancelled() -> None:
    """End a block whose run has failed or was interrupted. Long loops call this as they go."""
    if getattr(_worker, "cancelled", None) and _worker.cancelled.is_set():
        raise CancelledError


@dataclass(frozen=True)
class Runner:
    """Where blocks run: on `n_jobs` threads, or on the workers of `client`."""

    n_jobs: int | None = None
    client: Client | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.n_jobs not in (None, -1):
            check_integer("n_jobs", self.n_jobs, 1)
        if self.client is not None and not hasattr(self.client, "nthreads"):
            raise TypeError(f"client must be a dask.distributed.Client, not {type(self.client).__name__}.")

    @property
    def n_workers(self) -> int:
        """The number of blocks that can run at once, now: a cluster may grow during a run."""
        if self.client is not None:
            return max(1, sum(self.client.nthreads().values()))
        if self.n_jobs is not None and self.n_jobs > 0:
            return self.n_jobs
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    @property
    def _shows_progress(self) -> bool:
        """Bars are for someone who watches, in a terminal or a notebook. In a log file they are litter."""
        return self.progress and ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()))

    def map(
        self, function: Callable[..., Result], items: Sequence[Any], *shared: Any, description: str, unit: str = "block"
    ) -> Iterator[Result]:
        """Yield ``function(item, *shared)`` for each item, in order.

        The fixed order makes sums over blocks the same wherever they ran. Only a few results wait at a time, and an
        error or Ctrl-C cancels the rest.
        """
        backend = self._threads if self.client is None else self._cluster
        waiting = iter(items)
        running: deque[Any] = deque()
        with (
            backend(function, shared) as submit,
            tqdm(total=len(items), desc=description, unit=unit, delay=0.5, disable=not self._shows_progress) as bar,
        ):
            try:
                while True:
                    running.extend(map(submit, islice(waiting, max(0, 3 * self.n_workers - len(running)))))
                    if not running:
                        return
                    result = _awaited(running[0])
                    running.popleft()
                    bar.update()
                    yield result
            finally:
                for future in running:
                    future.cancel()

    @contextmanager
    def _threads(self, function: Callable[..., Any], shared: tuple[Any, ...]) -> Iterator[Submit]:
        _reuse_freed_memory()
        cancelled = threading.Event()
        pool = ThreadPoolExecutor(self.n_workers, initializer=setattr, initargs=(_worker, "cancelled", cancelled))
        futures: WeakSet[Future[Any]] = WeakSet()

        def submit(item: Any) -> Future[Any]:
            futures.add(future := pool.submit(function, item, *shared))
            return future

        with _thread_pools(len(sys.modules)).limit(limits=1):
            try:
                yield submit
            finally:
                cancelled.set()
                pool.shutdown(wait=not wait(futures, GRACE_SECONDS).not_done)

    @contextmanager
    def _cluster(self, function: Callable[..., Any], shared: tuple[Any, ...]) -> Iterator[Submit]:
        client = self.client
        assert client is not None
        # Scattered data dies with its worker. The result of a task is computed again.
        job = client.submit(_Job(function, shared).itself, pure=False)
        yield lambda item: client.submit(_Job.run, job, _Item(item), pure=False)


@lru_cache(1)
def _thread_pools(_n_modules: int) -> ThreadpoolController:
    """Find the libraries' thread pools. That takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def _reuse_freed_memory() -> None:
    """Keep glibc from handing each block's arrays back to the system, only to fault them in again for the next.

    It keeps twice the size of the largest array, up to 32 MB, that was ever freed (see ``man mallopt``).
    """
    np.empty(31 * 2**20, np.uint8)


def _awaited(future: Any) -> Any:
    """Wait in short steps. On Windows, and once polars is imported, Ctrl-C does not break into an endless wait."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.2)
    return future.result()


class _Item:
    """Keeps Dask, which looks into tuples and dataclasses, from finding tasks of its own inside an item."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass(frozen=True)
class _Job:
    """What all items share, sent to the cluster once."""

    function: Callable[..., Any]
    shared: tuple[Any, ...]

    def itself(self) -> _Job:
        _reuse_freed_memory()
        return self

    def run(self, item: _Item) -> Any:
        return self.function(item.value, *self.shared)
