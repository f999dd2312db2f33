"""What the residuals of many features show of the observations: outliers, and clusters that a design does not know.

Residuals are (features, observations), with 0 for not observed.
"""

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, ndtri

from .global_level import SIGNIFICANT

NOTABLE_CLUSTERING = 1.2
"""A design effect below this raises a false-positive rate of 5% to under 7.5%."""


def stand_out(values: np.ndarray) -> np.ndarray:
    """Return which values lie further above their column's median than any should, by Hampel's identifier at 5%."""
    distance = values - np.median(values, axis=0)
    return distance > -ndtri(0.05 / values.size) * np.median(np.abs(distance), axis=0) / ndtri(0.75) + 1e-12


def design_effects(residuals: np.ndarray, design: np.ndarray, labelings: list[np.ndarray]) -> np.ndarray:
    """Return how many times as much the clusters of each labelling differ as chance would make them.

    It is the ratio of an analysis of variance pooled over features, or 1 where that is slight or not significant by
    Box's approximation, which allows for features that move together. Labels are codes, and -1 for none.
    """
    n_obs = len(design)
    vectors, lengths, _ = np.linalg.svd(design, full_matrices=False)
    known = vectors[:, lengths > 1e-6 * lengths[0]].astype(residuals.dtype)
    left = residuals - residuals @ known @ known.T
    squares, partner = np.einsum("fi,fi->i", left, left), np.random.default_rng(0).permutation(n_obs)
    products = np.einsum("fi,fi->i", left, left[:, partner])[partner != np.arange(n_obs)]
    n_independent = squares.mean() ** 2 / (np.square(products).mean() + 1e-30)
    effects = np.ones(len(labelings))
    for k, labels in enumerate(labelings):
        rows = np.flatnonzero(labels >= 0)
        members = sparse.csr_array((np.ones(len(rows), left.dtype), (labels[rows], rows)), (labels.max() + 1, n_obs))
        freedom = 1 - np.square(members @ known).sum(axis=1) / np.maximum(members.sum(axis=1), 1)
        expected = (members @ squares) * freedom
        if freedom.sum() < 0.5 or not expected.any():
            continue
        ratio = np.square(members @ left.T).sum() / expected.sum()
        df = n_independent * min(expected.sum() ** 2 / (expected @ expected), freedom.sum())
        if ratio > NOTABLE_CLUSTERING and chdtrc(df, df * ratio) < SIGNIFICANT / len(labelings):
            effects[k] = ratio
    return effects
