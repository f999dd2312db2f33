"""How noisy a level is: from its number of calls, and from variances that many features estimate together."""

from typing import Any

import numpy as np
from scipy import special

from .._core.jit import helper

PRIOR_DFS = np.geomspace(2.5, 200, 14)
USUAL_DF = 12.0
"""With a spread of 1, the centre of a weak prior that settles a band with few places."""
N_BISECTIONS = 12
PRIOR_FEATURES = 10
"""Each observation is taken to have been typical in so many more features, as in limma."""


@helper
def level_variance(inverse_calls: Any, rho: Any) -> Any:
    """Return the variance of a level over p (1 − p), if its calls have the correlation ρ. Its weight is the inverse."""
    return rho + (1 - rho) * inverse_calls


def array_weights(squares: np.ndarray, freedom: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each observation's weight after one more step of Fisher scoring (Ritchie et al. 2006).

    `squares` is (features, observations): the squared standardised residuals of a fit with `weights`, which start at 1.
    `freedom` is one less the leverage, and both are 0 where nothing was observed. Each feature has its own variance,
    so that no few features decide. Few observations need a few steps, each with a new fit.

    An observation that varies k times as much as the median of its group, and of all, gets 1 / k. None gets more
    than 1. So a group that varies more keeps its weight, and near copies of one observation gain none.
    """
    by_feature = squares.sum(axis=1)
    relative = np.divide(freedom.sum(axis=1), by_feature, out=np.zeros(len(squares)), where=by_feature > 1e-9)
    expected, information = (relative > 0) @ freedom, (relative > 0) @ freedom**2
    ratio = (relative @ squares + PRIOR_FEATURES * weights) / (expected + PRIOR_FEATURES)
    variance = ratio ** ((expected + PRIOR_FEATURES) / (information + PRIOR_FEATURES)) / weights
    labels, group = np.unique(groups, return_inverse=True)
    medians = np.array([np.median(variance[group == g]) for g in range(len(labels))])
    return np.minimum(np.maximum(medians, np.median(variance))[group] / variance, 1)


def fit_scaled_f(spread: np.ndarray, df: np.ndarray) -> tuple[float, float]:
    """Return the most probable scale and denominator's freedom of an F distribution.

    For each of `PRIOR_DFS`, the slope in the log of the scale falls steadily, so bisection always finds its root.
    """
    if len(spread) == 0:
        return 1.0, USUAL_DF
    prior_df, squares = PRIOR_DFS[:, None], df * spread
    log_scale, step = np.zeros(prior_df.shape), 3.0
    for _ in range(N_BISECTIONS):
        slope = (df + prior_df) * squares / (squares + prior_df * np.exp(log_scale)) - df
        log_scale += step * np.sign(slope.sum(axis=1, keepdims=True) / 2 - 4 * log_scale)
        step /= 2
    prior_squares = prior_df * np.exp(log_scale)
    density = -df / 2 * np.log(prior_squares) - (df + prior_df) / 2 * np.log1p(squares / prior_squares)
    density += special.gammaln((df + prior_df) / 2) - special.gammaln(prior_df / 2)
    best = np.argmax(density.sum(axis=1) - 2 * log_scale[:, 0] ** 2 - np.log(PRIOR_DFS / USUAL_DF) ** 2 / 2)
    return float(np.exp(log_scale[best, 0])), float(PRIOR_DFS[best])
