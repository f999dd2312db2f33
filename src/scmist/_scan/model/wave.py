"""The wave: the part of the cells' genome-wide levels that follows pseudotime or the groups.

A mean over the genome would take up what many regions do on their own, and steady regions would then seem to move the
other way. So the wave is the most common trend among tiles of sites.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..._stats.global_level import nearness_of
from .residuals import VARIANCE_FLOOR, Calls, residuals_of

TILE_SITES, TILE_CALLS = 32, 60
"""The least size of a tile, and its least calls in the rarest group. Fewer have a skewed mean, which moves a mode."""
N_STEPS = 100
DOMAIN, MIN_DOMAINS = 100_000, 4
"""Methylation moves together over up to this many base pairs. Fewer domains than this are a locus."""


def with_common_wave(
    shift: np.ndarray, sample: Sequence[Calls], weights: Sequence[np.ndarray], basis: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """Return the cells' levels with the most common trend along `basis`, or in one locus with none."""
    directions = _directions(basis, depth)
    if directions.size == 0:
        return shift
    if is_locus(sample):
        return shift - directions @ np.average(directions.T * shift, axis=1, weights=depth)
    return shift + _common_trend(sample, weights, shift, directions)


def is_locus(sample: Sequence[Calls]) -> bool:
    """Return whether the calls lie too close together to tell a wave from a wide region."""
    return len(np.unique(np.concatenate([calls.position // DOMAIN for calls in sample]))) < MIN_DOMAINS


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
    trend, n_terms = gradient / information[:, None], directions.shape[1]
    centre = np.zeros(n_terms)
    for _ in range(N_STEPS):
        distance = information * np.square(trend - centre).sum(axis=1)
        nearness = nearness_of(distance, n_terms)
        centre = np.average(trend, axis=0, weights=nearness * information)
    return directions @ centre


def _tile_sums(
    calls: Calls, weight: np.ndarray, shift: np.ndarray, directions: np.ndarray, n_sites: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's gradient along the directions, and its information on each."""
    residuals = residuals_of(calls, shift)
    pointers = np.append(calls.pointers[:-1:n_sites], len(calls.cell))
    by_cell = sparse.csr_array((weight * residuals.value, calls.cell, pointers), (len(pointers) - 1, len(shift)))
    return by_cell @ directions, np.add.reduceat(weight * (residuals.variance - VARIANCE_FLOOR / 2), pointers[:-1])
