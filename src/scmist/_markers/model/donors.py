"""Compare two sides with donors as the replicates, by a random-effects meta-analysis of each donor's levels.

A donor departs from both sides alike by a variance σ², and from each on its own by τ₁² and τ₂². So donors may hold both
sides, or one. Few donors say little about these variances, so each feature's restricted likelihood (REML) on a grid of
them is joined with a prior that all features estimate together, and the p-value is averaged over that posterior.
"""

from itertools import product

import numpy as np
from scipy.special import softmax

from ..._core.jit import kernel

SHARED_SDS = (0, 0.1, 0.3, 1.2)
OWN_SDS = (0, 0.03, 0.06, 0.12, 0.25, 0.5, 1.2)
"""In logits."""
GRID = np.square(
    [
        (shared, OWN_SDS[one], OWN_SDS[other])
        for shared, one, other in product(SHARED_SDS, range(len(OWN_SDS)), range(len(OWN_SDS)))
        if abs(one - other) in (0, 2)
    ]
)
"""Rows of σ², τ₁² and τ₂². Patients often vary more than controls, so one τ may be four times the other."""
N_EM_STEPS = 50
PRIOR_FEATURES = 20
"""A comparison's own prior leans on that of all comparisons as if on so many more features."""


@kernel
def on_grid(precision: np.ndarray, level: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return the difference, its variance and the log likelihood, as (3, rows, grid), from (2, rows, donors) levels."""
    out = np.empty((3, level.shape[1], len(grid)))
    for row in range(level.shape[1]):
        for g in range(len(grid)):
            shared, first, second = grid[g]
            aa = bb = 1e-12
            ab = score_a = score_b = squares = log_volume = 0.0
            volume = 1.0
            for d in range(level.shape[2]):
                wider_a, wider_b = 1 + precision[0, row, d] * first, 1 + precision[1, row, d] * second
                a, b = precision[0, row, d] / wider_a, precision[1, row, d] / wider_b
                x, y, wider = level[0, row, d], level[1, row, d], 1 + shared * (a + b)
                k, both = shared / wider, a * x + b * y
                aa, bb, ab = aa + a - k * a * a, bb + b - k * b * b, ab - k * a * b
                score_a, score_b = score_a + a * (x - k * both), score_b + b * (y - k * both)
                squares += a * x * x + b * y * y - k * both * both
                volume *= wider_a * wider_b * wider
                if volume > 1e200:
                    log_volume, volume = log_volume + np.log(volume), 1.0
            determinant = aa * bb - ab * ab
            mean_a, mean_b = (bb * score_a - ab * score_b) / determinant, (aa * score_b - ab * score_a) / determinant
            out[0, row, g], out[1, row, g] = mean_a - mean_b, (aa + bb + 2 * ab) / determinant
            misfit = squares - mean_a * score_a - mean_b * score_b
            out[2, row, g] = -(misfit + log_volume + np.log(volume * determinant)) / 2
    return out


def estimate_prior(log_likelihood: np.ndarray) -> np.ndarray:
    """Return each comparison's prior on the grid, from (features, comparisons, grid) values, by EM."""
    likelihood = softmax(log_likelihood, axis=2).swapaxes(0, 1)
    n_comparisons, n_features, n_points = likelihood.shape
    prior = np.full((n_comparisons, n_points), 1 / n_points)
    for _ in range(N_EM_STEPS):
        counts = prior * (1 / (likelihood @ prior[..., None]).mT @ likelihood)[:, 0]
        # One more feature, which may lie anywhere, keeps a chance for what the sample has not shown.
        pooled = (counts.mean(axis=0) + 1 / n_points) / (n_features + 1)
        prior = (counts + PRIOR_FEATURES * pooled + 1 / n_points) / (n_features + PRIOR_FEATURES + 1)
    return prior
