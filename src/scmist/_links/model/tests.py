"""The test of a pair: the generalised covariance measure of Shah and Peters (2020)."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from ..._core.jit import kernel
from ..._stats.score_test import without_skew
from .residuals import Residuals

MIN_CELLS = 20
"""That observe both sides of a pair."""
MIN_FREE = 5
"""Degrees of freedom that a fit must leave."""


def score_pairs(own: Residuals, other: Residuals, feature: np.ndarray, partner: np.ndarray) -> dict[str, np.ndarray]:
    """Return the number of cells, the partial correlation and the z-score of pairs, sorted by their `feature`.

    The sum of products is valid if either side's fit is right. Its variance is the larger of the sandwich and the
    model's, since the sandwich is too small where a rare count has happened to miss a rare level.
    """
    sums = _sums(own.weighted, own.weight, other.weighted, other.weight, other.variance, feature, partner)
    n_cells, score, sandwich, model, cubes, own_squares, other_squares = sums.T
    squares = np.square(other.weighted, dtype=np.float64)
    skew = np.einsum("gc,gc->g", squares, other.weighted) / (other.variance.sum(axis=1, dtype=np.float64) + 1e-300)
    free = [side.df * np.count_nonzero(side.weight, axis=1) for side in (own, other)]
    is_tested = (n_cells >= MIN_CELLS) & (np.minimum(free[0][feature], free[1][partner]) >= MIN_FREE)
    is_tested &= (own_squares > 0) & (other_squares > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.maximum(sandwich, model) / other.df[partner]
        z = without_skew(score / np.sqrt(variance), skew[partner] * cubes / variance**1.5)
        correlation = score / np.sqrt(own_squares * other_squares)
    return {"n_cells": n_cells, "correlation": correlation.clip(-1, 1), "z": np.where(is_tested, z, np.nan)}


@kernel
def _sums(
    own: np.ndarray,
    own_weight: np.ndarray,
    other: np.ndarray,
    other_weight: np.ndarray,
    other_variance: np.ndarray,
    feature: np.ndarray,
    partner: np.ndarray,
) -> np.ndarray:
    """Return the sums over cells that `score_pairs` names."""
    sums = np.empty((len(feature), 7))
    tiny = np.float32(1e-20)
    for i in range(len(feature)):
        f, g = feature[i], partner[i]
        n_cells = score = sandwich = model = cubes = own_squares = other_squares = np.float32(0)
        for c in range(own.shape[1]):
            a, b, u, v = own[f, c], other[g, c], own_weight[f, c], other_weight[g, c]
            n_cells += np.float32(u * v > 0)
            score += a * b
            sandwich += a * a * b * b
            model += a * a * other_variance[g, c]
            cubes += a * a * a * other_variance[g, c]
            own_squares += a * a * v / (u + tiny)
            other_squares += b * b * u / (v + tiny)
        sums[i, 0], sums[i, 1], sums[i, 2], sums[i, 3] = n_cells, score, sandwich, model
        sums[i, 4], sums[i, 5], sums[i, 6] = cubes, own_squares, other_squares
    return sums


def inflation(z: np.ndarray, min_pairs: int = 500) -> float:
    """Return how many times too large the variance of unlinked pairs' z-scores is, judged at their 5% tail.

    This is genomic control (Devlin and Roeder 1999), and never makes a test more lenient.
    """
    z = z[~np.isnan(z)]
    return max((np.quantile(np.abs(z), 0.95) / ndtri(0.975)) ** 2, 1.0) if len(z) >= min_pairs else 1.0
