"""Passes over blocks of features, which stay in memory if they fit, and are otherwise read and prepared each time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from .._core.counts import Source
from .._core.coverage import blocks_of
from .._core.runner import Runner, stop_if_cancelled

MAX_KEPT_ENTRIES = 2**28
"""2 GB of weights and residuals."""
MIN_WIDTH, MAX_BLOCK_ENTRIES = 256, 2**23
"""What a block returns grows with the cells alone, so narrow ones are slow. Preparing takes 32 bytes for each entry."""
BLOCKS_PER_SUM = 8
"""A task adds up so many blocks that are not kept, since each one's terms can be as large as its counts."""

Step = tuple[Callable[..., Any], tuple[Any, ...]]


class Passes:
    """A `Sweep`. Its items begin as each block with its place among the features."""

    def __init__(self, source: Source, columns: np.ndarray, runner: Runner) -> None:
        blocks = blocks_of(source, columns, int(np.clip(MAX_BLOCK_ENTRIES // len(source.rows), 1, MIN_WIDTH)))
        edges = np.cumsum([0, *(len(block.columns) for block in blocks)])
        self._items: list[Any] = list(zip(map(slice, edges[:-1], edges[1:]), blocks, strict=True))
        self._steps: list[Step] = []
        self._is_kept = len(source.rows) * len(columns) <= MAX_KEPT_ENTRIES
        # Sending what is in memory to a cluster would take longer than a pass over it.
        self._runner = replace(runner, client=None) if self._is_kept else runner

    def __call__(self, function: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        """Yield ``function(item, *shared)`` for each item, in order."""
        return self._map(_through, self._items, (function, shared))

    def total(self, function: Callable[..., Any], *shared: Any) -> Any:
        """Return the sum of those."""
        size = 1 if self._is_kept else BLOCKS_PER_SUM
        groups = [self._items[first : first + size] for first in range(0, len(self._items), size)]
        return reduce(operator.add, self._map(_sum, groups, (function, shared)))

    def prepare(self, function: Callable[..., Any], *shared: Any) -> None:
        """Let ``function(item, *shared)`` take the place of each item in all later passes."""
        if self._is_kept:
            for i, prepared in enumerate(self(function, *shared)):
                self._items[i] = prepared
        else:
            self._steps.append((function, shared))

    def _map(self, task: Callable[..., Any], items: list[Any], last: Step) -> Iterator[Any]:
        steps = [*self._steps, last]
        # Starting threads takes longer than a pass over one block, and there are dozens of passes.
        if len(items) == 1 and self._runner.client is None:
            return iter([task(items[0], steps)])
        return self._runner.map(task, items, steps, description="PCA")


def _sum(items: list[Any], steps: list[Step]) -> Any:
    return reduce(operator.add, (_through(item, steps) for item in items))


def _through(item: Any, steps: list[Step]) -> Any:
    stop_if_cancelled()
    for function, shared in steps:
        item = function(item, *shared)
    return item
