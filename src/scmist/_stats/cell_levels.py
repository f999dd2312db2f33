"""The levels of single cells in regions, as expit(feature + cell) with beta-binomial weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .dispersion import level_variance
from .global_level import fit_shifts

LOADING_SD = 0.25
"""How far a feature's slope on its cells' genome-wide level usually lies from 1."""
SHIFT_SD = 1.0
"""The prior spread of the cells' levels, in logits. It matters for cells of a few dozen calls."""
TOLERANCE = 0.02
"""The root mean square step, in logits, at which the levels have converged. The next would be many times smaller."""
PRIOR_CALLS = 0.25
"""Of each state, which keep a mean off 0 and 1."""


class Levels(NamedTuple):
    """(features, cells), both 0 where nothing was observed."""

    level: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, level: np.ndarray, total: np.ndarray, rho: float) -> Levels:
        """Weigh an entry of n calls by ``n / (1 + (n − 1) ρ)``."""
        calls = np.maximum(total, 1, dtype=np.float32)
        return cls(level, (total > 0) / level_variance(1 / calls, np.float32(rho)))


def usual_noise(
    n_cells: np.ndarray, mean: np.ndarray, variance: np.ndarray, inverse_depth: np.ndarray
) -> tuple[float, float]:
    """Estimate the ρ and the dispersion φ that features share, from each one's moments over its observed cells.

    A level from n calls has variance ``φ m (1 - m) (ρ + (1 - ρ) / n)``; `inverse_depth` is the mean of ``1 / n``.
    For counts φ is about 1. Levels without counts are taken for single calls, and their φ is smaller.
    """
    spread = (n_cells - 1) * (mean * (1 - mean) + variance / n_cells)
    if not spread.any():
        return 1.0, 1.0
    squares, room = (n_cells - 1) @ variance, spread @ (1 - inverse_depth)
    rho = float(np.clip((squares - spread @ inverse_depth) / room, 1e-4, 1)) if room > 0 else 1.0
    return rho, float(squares / (spread @ level_variance(inverse_depth, rho)))


def fitted_levels(block: Levels, shift: np.ndarray) -> np.ndarray:
    """Return expit(feature + shift), with the logit at which each feature's cells have its mean.

    The shift is one row, or a row for each feature.
    """
    methylated = np.einsum("fi,fi->f", block.weight, block.level) + PRIOR_CALLS
    mean = methylated / (block.weight.sum(axis=1) + 2 * PRIOR_CALLS)
    odds, cell_odds = mean / np.maximum(1 - mean, 1e-6), np.exp(shift, dtype=np.float32)
    for step in range(3):
        fitted = odds[:, None] * cell_odds
        fitted /= 1 + fitted
        if step < 2:
            weighted, prior = block.weight * fitted, 2 * PRIOR_CALLS * odds / (1 + odds)
            expected = weighted.sum(axis=1)
            information = np.maximum(expected - np.einsum("fi,fi->f", weighted, fitted), 0) + prior / (1 + odds)
            odds = odds * np.exp(((methylated - expected - prior) / information).clip(-2, 2))
    return fitted


def cell_shifts(sweep: Callable[..., Iterable[np.ndarray]], n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's level in logits, and the information on it.

    ``sweep(function, shift)`` yields the function of each block of `Levels`.
    """
    sums = np.zeros((2, n_cells))

    def evaluate(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums[:] = sum(sweep(_shift_terms, shifts[:, 0]))
        return sums[0, :, None], sums[1, :, None, None]

    return fit_shifts(evaluate, np.eye(1) / SHIFT_SD**2, np.ones(n_cells), TOLERANCE)[0][:, 0], sums[1]


def _shift_terms(block: Levels, shift: np.ndarray) -> np.ndarray:
    fitted = fitted_levels(block, shift)
    terms = (block.level - fitted, fitted * (1 - fitted))
    return np.array([np.einsum("fi,fi->i", block.weight, each) for each in terms], np.float64)
