"""How noisy a level is: from its number of calls, and from variances that many features estimate together."""

from typing import Any

import numpy as np
from scipy import special

from .._core.jit import helper

PRIOR_DFS = np.geomspace(2.5, 200, 14)
USUAL_DF = 12.0
"""With a spread of 1, the centre of a weak prior that settles a band with few places."""
N_BISECTIONS = 12


@helper
def level_variance(inverse_calls: Any, rho: Any) -> Any:
    """Return the variance of a level over p (1 − p), if its calls have the correlation ρ. Its weight is the inverse."""
    return rho + (1 - rho) * inverse_calls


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
