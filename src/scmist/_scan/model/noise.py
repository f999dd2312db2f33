"""How noisy each cell is. Shuffles give a group typical cells, so a few noisy ones must count for less."""

from collections.abc import Sequence

import numpy as np

from ..._stats.dispersion import array_weights
from .residuals import Calls, residuals_of
from .wave import TILE_SITES
from .windows import sum_by_cell, window_of

N_POOLS = 256
"""Tiles are averaged into this many features, so that memory does not grow with their number."""


def cell_weights(sample: Sequence[Calls], shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 1 / k for a cell whose levels in tiles vary k times as much as the median cell's, and at most 1.

    Also return the (pools, cells) sums of the tiles' residuals.
    """
    n_cells, n_tiles, entries, squares, scores = len(shift), 0, [], [], []
    for calls in sample:
        edges = np.append(np.arange(0, len(calls.position), TILE_SITES), len(calls.position))
        spans = np.column_stack([edges[:-1], edges[1:]])
        tiles = sum_by_cell(calls, residuals_of(calls, shift), spans, np.ones(n_cells))
        entries.append((n_tiles + window_of(tiles)) % N_POOLS * n_cells + tiles.cell)
        squares.append(tiles.precision * tiles.residual**2)
        scores.append(tiles.precision * tiles.residual)
        n_tiles += len(spans)
    entry, size = np.concatenate(entries), N_POOLS * n_cells
    counts, sums, pooled = (
        np.bincount(entry, x, size).reshape(N_POOLS, -1)
        for x in (None, np.concatenate(squares), np.concatenate(scores))
    )
    weights = array_weights(sums / np.maximum(counts, 1), counts.clip(max=1), np.ones(n_cells), np.zeros(n_cells))
    return weights, pooled.astype(np.float32)
