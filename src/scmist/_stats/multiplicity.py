"""P-values: from z-scores or from null genomes, combined, and adjusted for their number."""

import numpy as np
from scipy import special

TAIL_SIZE = 50
"""The number of highest null scores from which an exponential tail is fitted, for scores above them all."""
TYPICAL_TAIL = 2.0
"""The scale of that tail before any null score is seen. It counts as one of them."""


def qvalues(pvalues: np.ndarray) -> np.ndarray:
    """Adjust p-values by Benjamini and Hochberg's rule. NaN marks no test: it stays, and is not counted.

    Ties end with one q-value in any order, so this needs no stable sort, which makes scipy's several times slower.
    """
    tested = np.flatnonzero(~np.isnan(pvalues))
    descending = tested[pvalues[tested].argsort()[::-1]]
    adjusted = np.full_like(pvalues, np.nan)
    adjusted[descending] = np.minimum.accumulate(pvalues[descending] * (len(tested) / np.arange(len(tested), 0, -1)))
    return adjusted


def two_sided(z: np.ndarray) -> np.ndarray:
    """Return the p-value of a z-score, in double precision."""
    return special.erfc(np.abs(z, dtype=np.float64) / np.sqrt(2))


def signed_z(pvalues: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """Undo `two_sided`, with the sign of the effect. It is finite, and 0 for no test."""
    return np.nan_to_num(np.copysign(special.ndtri(np.maximum(pvalues, 1e-300) / 2), effect))


def simes(pvalues: np.ndarray) -> np.ndarray:
    """Combine each row's p-values into one for "any of them", by Simes's rule. NaN marks no test."""
    n_tests = (~np.isnan(pvalues)).sum(axis=1, keepdims=True)
    return np.fmin.reduce(np.sort(pvalues, axis=1) * n_tests / np.arange(1, pvalues.shape[1] + 1), axis=1)


def cauchy_combination(pvalues: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Join each row's p-values, however they depend on each other (Liu and Xie 2020). The weights sum to 1."""
    # A p-value of 1 would outweigh any evidence from the others.
    cotangent = (weights / np.tan(np.pi * np.clip(pvalues, 1e-300, 0.99))).sum(axis=1)
    return np.arctan2(1, cotangent) / np.pi


def against_null(scores: np.ndarray, null_scores: np.ndarray, n_null: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-value and the q-value of each found region.

    Scores are positive, and higher is better. `null_scores` pools the regions found in `n_null` null genomes.
    """
    exceeding = _exceedances(scores, np.sort(null_scores))
    pvalue = exceeding / (max(len(null_scores), n_null) + 1)
    return pvalue, np.maximum(qvalues_of(scores, exceeding / n_null), pvalue)


def qvalues_of(scores: np.ndarray, by_chance: np.ndarray) -> np.ndarray:
    """Return each region's q-value, given how many regions are expected to be at least as high by chance."""
    order = np.argsort(scores)
    qvalue = np.empty(len(scores))
    qvalue[order] = np.minimum.accumulate(by_chance[order] / np.arange(len(scores), 0, -1)).clip(max=1)
    return qvalue


def _exceedances(scores: np.ndarray, null_scores: np.ndarray) -> np.ndarray:
    """Return one more than the number of sorted null scores at or above each score, decaying past the highest."""
    counts = 1.0 + len(null_scores) - np.searchsorted(null_scores, scores)
    tail = np.append(0, null_scores)[-TAIL_SIZE - 1 :]
    scale = ((tail - tail[0]).sum() + TYPICAL_TAIL) / len(tail)
    return counts * np.exp(-np.maximum(scores - tail[-1], 0) / scale)
