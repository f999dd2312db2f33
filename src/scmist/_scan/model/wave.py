"""The wave: the part of the cells' genome-wide levels that follows pseudotime or the groups.

It is the most common trend among tiles of sites.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..._stats.global_level import most_common
from .residuals import VARIANCE_FLOOR, Calls, residuals_of

TILE_SITES, TILE_CALLS = 32, 60
"""The least size of a tile, and its least calls in the rarest group. Fewer have a skewed mean, which moves a mode."""


def with_common_wave(
    shift: np.ndarray, sample: Sequence[Calls], weights: Sequence[np.ndarray], basis: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """Return the cells' levels with the most common trend along `basis`."""
    directions = _directions(basis, depth)
    if directions.size == 0:
        return shift
    return shift + _common_trend(sample, weights, shift, directions)


def _directions(basis: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return columns that span `basis`, and over the calls have a mean of 0, a variance of 1 and no correlation."""
    centred = basis - np.average(basis, axis=0, weights=depth)
    spread, rotation = np.linalg.eigh(centred.T * (depth / depth.sum()) @ centred)
    kept = spread > 1e-6 * basis.var(axis=0).max(initial=0)
    return centred @ rotation[:, kept] / np.sqrt(spread[kept])


def _common_trend(
    sample: Sequence[Calls], weights: Sequence[np.ndarray], shift: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return, for each cell, what most tiles do along `directions` beyond `shift`, in logits."""
    calls_per_site = sum(len(calls.cell) for calls in sample) / sum(len(calls.position) for calls in sample)
    rarest_share = 1 / np.square(directions).sum(axis=1).max()
    n_sites = max(TILE_SITES, int(TILE_CALLS / (rarest_share * calls_per_site)))
    tiles = [
        _tile_sums(calls, weight, shift, directions, n_sites) for calls, weight in zip(sample, weights, strict=True)
    ]
    gradient, information = map(np.concatenate, zip(*tiles, strict=True))
    return directions @ most_common(gradient / information[:, None], information)[0]


def _tile_sums(
    calls: Calls, weight: np.ndarray, shift: np.ndarray, directions: np.ndarray, n_sites: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's gradient along the directions, and its information on each."""
    residuals = residuals_of(calls, shift)
    pointers = np.append(calls.pointers[:-1:n_sites], len(calls.cell))
    by_cell = sparse.csr_array((weight * residuals.value, calls.cell, pointers), (len(pointers) - 1, len(shift)))
    return by_cell @ directions, np.add.reduceat(weight * (residuals.variance - VARIANCE_FLOOR / 2), pointers[:-1])
