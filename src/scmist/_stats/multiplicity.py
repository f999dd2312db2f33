"""P-values: from z-scores or from null genomes, combined, and adjusted for their number."""

import numpy as np
from scipy import special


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


def without_ties(pvalues: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Spread equal p-values evenly over the step below them, the highest score lowest. NaN stays.

    P-values that count null draws move in steps, which are no larger than the least of them.
    """
    order = np.lexsort([np.abs(scores), pvalues])
    distinct, first, counts = np.unique(pvalues[order], return_index=True, return_counts=True)
    steps = np.minimum(np.diff(distinct, prepend=0), distinct[:1])
    spread = np.empty(len(pvalues))
    spread[order] = pvalues[order] - (np.arange(len(order)) - first.repeat(counts)) * (steps / counts).repeat(counts)
    return spread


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
    The region itself counts as one of the null's (Phipson and Smyth 2010), so the best k have q ≥ 1 / (k `n_null`).
    """
    exceeding = 1.0 + len(null_scores) - np.searchsorted(np.sort(null_scores), scores)
    pvalue = exceeding / (max(len(null_scores), n_null) + 1)
    order, qvalue = np.argsort(scores), np.empty(len(scores))
    qvalue[order] = np.minimum.accumulate(exceeding[order] / n_null / np.arange(len(scores), 0, -1))
    return pvalue, qvalue.clip(pvalue, 1)
