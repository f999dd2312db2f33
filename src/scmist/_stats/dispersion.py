"""How noisy a level is: from its number of calls, and from variances that many features estimate together."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._core.jit import helper

PRIOR_DFS = np.geomspace(2.5, 200, 14)
USUAL_DF = 12.0
"""With a spread of 1, the centre of a weak prior that settles a band with few places."""
N_NEWTON_STEPS = 5
N_EM_STEPS = 8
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
    expected, information = np.sign(relative) @ freedom, np.sign(relative) @ freedom**2
    ratio = (relative @ squares + PRIOR_FEATURES * weights) / (expected + PRIOR_FEATURES)
    variance = ratio ** ((expected + PRIOR_FEATURES) / (information + PRIOR_FEATURES)) / weights
    labels, group = np.unique(groups, return_inverse=True)
    medians = np.array([np.median(variance[group == g]) for g in range(len(labels))])
    return np.minimum(np.maximum(medians, np.median(variance))[group] / variance, 1)


def unshared_variances(residual: np.ndarray, root: np.ndarray, donor: np.ndarray) -> np.ndarray:
    """Return each observation's variance over the median one's, at least 1, from how far its nearest neighbour lies.

    Both arrays are (features, observations): residuals from each feature's mean, and the root of the precision that
    they were multiplied by, which is 0 where nothing was observed. Neighbours come from other donors.

    Unlike `array_weights`, this knows no design. Residuals from a design take a batch or a sex that is rare in a group
    for noise, and weighing it down makes the groups differ.
    """
    seen, precision, squares = root > 0, root**2, residual**2
    count = seen.sum(axis=1, keepdims=True)
    variance = squares.sum(axis=1, keepdims=True) / np.maximum(count - 1, 1)
    if not (varies := variance > 1e-9).any():
        return np.ones(len(donor))
    by_depth = count * varies / (precision.sum(axis=1, keepdims=True) + 1e-100)
    # Winsorised, so that no few features decide.
    capped = np.minimum(variance, np.quantile(variance[varies], 0.9))
    by_variance = by_depth * capped / (variance + 1e-100) / capped[varies].mean()
    observed = (by_variance * squares).T @ precision - (by_variance * root * residual).T @ (root * residual)
    expected = (by_depth * seen).T @ precision
    distance = (observed + observed.T) / (expected + expected.T + 1e-100)
    # One that is hardly read is near to all.
    is_known = expected > np.minimum(expected.diagonal(), np.median(expected, axis=1))[:, None] / 2
    nearest = np.where(is_known & (donor[:, None] != donor), distance, np.inf).min(axis=1)
    if not (has_neighbour := np.isfinite(nearest) & (nearest > 1e-9)).any():
        return np.ones(len(donor))
    excess, n_features = 2 * (nearest / np.median(nearest[has_neighbour]) - 1), (seen & varies).sum(axis=0)
    return 1 + np.where(has_neighbour, excess, 0).clip(min=0) * n_features / (n_features + PRIOR_FEATURES)


class VariancePrior(NamedTuple):
    """A scaled inverse chi-squared distribution of features' true variances (Smyth 2004). Arrays broadcast."""

    scale: Any
    df: Any

    def moderate(self, variance: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior variance of estimates with so many degrees of freedom, and its own."""
        return (self.df * self.scale + df * variance) / (self.df + df), self.df + df

    def log_likelihood(self, variance: np.ndarray, df: np.ndarray) -> np.ndarray:
        """Return the log density of such estimates, without the terms that are the same under every prior."""
        prior_squares, both = self.df * self.scale, (df + self.df) / 2
        constant = special.gammaln(both) - special.gammaln(self.df / 2)
        return constant - df / 2 * np.log(prior_squares) - both * np.log1p(df * variance / prior_squares)


class VarianceMixture(NamedTuple):
    """Two kinds of feature, the usual and the variable, each with a prior of its own."""

    usual: VariancePrior
    variable: VariancePrior
    log_odds: float

    @classmethod
    def of(cls, variance: np.ndarray, df: np.ndarray) -> "VarianceMixture":
        """Fit the mixture by expectation-maximisation, starting with the highest twentieth as the variable kind."""
        variance, df, count = _binned(variance, df, np.ones(len(df)))
        chance = np.cumsum(count) > 0.95 * count.sum()
        for _ in range(N_EM_STEPS):
            weight = count * np.array([1 - chance, chance])
            usual, variable = map(VariancePrior, *_most_probable(variance, df, weight))
            mixture = cls(usual, variable, np.log((weight[1].sum() + 1) / (weight[0].sum() + 1)))
            chance = mixture.chance_variable(variance, df)
        return mixture

    def chance_variable(self, variance: np.ndarray, df: np.ndarray) -> np.ndarray:
        """Return each feature's posterior probability of being of the variable kind."""
        usual, variable = (prior.log_likelihood(variance, df) for prior in self[:2])
        return special.expit(self.log_odds + variable - usual)


def fit_scaled_f(variance: np.ndarray, df: np.ndarray, weight: np.ndarray | None = None) -> VariancePrior:
    """Return the most probable prior, under which estimates follow a scaled F distribution.

    Features lie along the last axis. A `weight` with further axes gives a prior for each of its rows.
    """
    return _most_probable(*_binned(variance, df, np.ones(len(df)) if weight is None else weight))


def _binned(variance: np.ndarray, df: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge nearly equal estimates to save time, in ascending order of the variance."""
    cell = (8 * np.log1p(np.minimum(100 * variance, 1e9))).astype(np.intp) * 64 + (3 * np.log1p(df)).astype(np.intp)
    is_filled = np.bincount(cell.ravel(), minlength=1) > 0
    cell, n_cells = (np.cumsum(is_filled) - 1)[cell], np.count_nonzero(is_filled)
    count, *sums = (np.bincount(cell.ravel(), values) for values in (None, variance.ravel(), df.ravel()))
    rows = np.arange(prod(weight.shape[:-1])).reshape(*weight.shape[:-1], 1)
    totals = np.bincount((rows * n_cells + cell).ravel(), weight.ravel(), rows.size * n_cells)
    return sums[0] / count, sums[1] / count, totals.reshape(*weight.shape[:-1], n_cells)


def _most_probable(variance: np.ndarray, df: np.ndarray, weight: np.ndarray) -> VariancePrior:
    """Find the best scale for each of `PRIOR_DFS` by Newton's method on its logarithm, which has a weak prior."""
    prior_df, squares, weight = PRIOR_DFS[:, None], df * variance, weight[..., None]
    log_scale, both = np.log((squares @ weight + 1) / (df @ weight + 1))[..., None, :], (df + prior_df) / 2
    for _ in range(N_NEWTON_STEPS):
        share = squares / (squares + prior_df * np.exp(log_scale))
        slope = (both * share - df / 2) @ weight - 4 * log_scale
        log_scale = log_scale + np.clip(slope / (both * share * (1 - share) @ weight + 4), -1, 1)
    density = VariancePrior(np.exp(log_scale), prior_df).log_likelihood(variance, df) @ weight
    best = np.argmax(density - 2 * log_scale**2 - np.log(prior_df / USUAL_DF) ** 2 / 2, axis=-2, keepdims=True)
    return VariancePrior(np.exp(np.take_along_axis(log_scale, best, axis=-2))[..., 0, 0], PRIOR_DFS[best[..., 0, 0]])
