"""How noisy a level is: from its number of calls, and from variances that many features estimate together."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._core.jit import helper

PRIOR_DFS = np.geomspace(2.5, 200, 14)
USUAL_DF = 12.0
"""With a spread of 1, the centre of a weak prior that settles a band with few places."""
N_BISECTIONS = 12
N_EM_STEPS = 12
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


def unshared_variances(residual: np.ndarray, root: np.ndarray, donor: np.ndarray) -> np.ndarray:
    """Return each observation's variance as a multiple of the median one's, from its distance to its nearest neighbour.

    Both arrays are (features, observations): residuals from each feature's mean, and the root of the precision that
    they were multiplied by, which is 0 where nothing was observed. Neighbours come from other donors.

    Unlike `array_weights`, this knows no design. Residuals from a design take a batch or a sex that is rare in a group
    for noise, and weighing it down makes the groups differ.
    """
    seen, precision, squares = root > 0, root**2, residual**2
    count = seen.sum(axis=1, keepdims=True)
    variance = squares.sum(axis=1, keepdims=True) / np.maximum(count - 1, 1)
    by_depth = count * (variance > 1e-9) / (precision.sum(axis=1, keepdims=True) + 1e-100)
    # Winsorised, so that no few features decide.
    capped = np.minimum(variance, np.quantile(variance[variance > 1e-9], 0.9))
    by_variance = by_depth * capped / (variance + 1e-100) / capped[variance > 1e-9].mean()
    observed = (by_variance * squares).T @ precision - (by_variance * root * residual).T @ (root * residual)
    expected = (by_depth * seen).T @ precision
    distance = (observed + observed.T + 2 * PRIOR_FEATURES) / (expected + expected.T + 2 * PRIOR_FEATURES)
    nearest = np.where(donor[:, None] == donor, np.inf, distance).min(axis=1)
    return 2 * nearest / np.median(nearest) - 1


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
        """Fit the mixture by expectation-maximisation, starting with the highest tenth as the variable kind."""
        variance, df, count = _binned(variance, df, np.ones(len(df)))
        chance = (np.cumsum(count) > 0.9 * count.sum()).astype(float)
        for _ in range(N_EM_STEPS):
            weights = count * (1 - chance), count * chance
            priors = (_most_probable(variance, df, weight) for weight in weights)
            mixture = cls(*priors, np.log((weights[1].sum() + 1) / (weights[0].sum() + 1)))
            chance = mixture.chance_variable(variance, df)
        return mixture

    def chance_variable(self, variance: np.ndarray, df: np.ndarray) -> np.ndarray:
        """Return each feature's posterior probability of being of the variable kind."""
        usual, variable = (prior.log_likelihood(variance, df) for prior in self[:2])
        return special.expit(self.log_odds + variable - usual)


def fit_scaled_f(variance: np.ndarray, df: np.ndarray, weight: np.ndarray | None = None) -> VariancePrior:
    """Return the most probable prior. Under it, estimated variances follow a scaled F distribution."""
    return _most_probable(*_binned(variance, df, np.ones(len(df)) if weight is None else weight))


def _binned(variance: np.ndarray, df: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge nearly equal estimates to save time, in ascending order of the variance."""
    cell = np.unique(np.rint(8 * np.log(variance + 1e-3)) + np.rint(3 * np.log(df)) / 1000, return_inverse=True)[1]
    total = np.bincount(cell, weight + 1e-100)
    return np.bincount(cell, variance * (weight + 1e-100)) / total, np.bincount(cell, df * (weight + 1e-100)) / total, total


def _most_probable(variance: np.ndarray, df: np.ndarray, weight: np.ndarray) -> VariancePrior:
    """For each of `PRIOR_DFS`, the slope in the log of the scale falls steadily, so bisection always finds its root."""
    prior_df, squares = PRIOR_DFS[:, None], df * variance
    log_scale, step, gain = np.zeros(len(PRIOR_DFS)), 4.0, (df + prior_df) * squares
    for _ in range(N_BISECTIONS):
        slope = (gain / (squares + prior_df * np.exp(log_scale)[:, None]) - df) @ weight
        log_scale += step * np.sign(slope / 2 - 4 * log_scale)
        step /= 2
    density = VariancePrior(np.exp(log_scale)[:, None], prior_df).log_likelihood(variance, df) @ weight
    best = np.argmax(density - 2 * log_scale**2 - np.log(PRIOR_DFS / USUAL_DF) ** 2 / 2)
    return VariancePrior(float(np.exp(log_scale[best])), float(PRIOR_DFS[best]))
