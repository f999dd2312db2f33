"""Sandwich variances, and small-sample references for studentised scores."""

import numpy as np
from scipy.special import betainc

from .._core.jit import inlined
from .multiplicity import signed_z, two_sided

NEGLIGIBLE = 1e-5
"""A cluster with less than this share of an estimate's variance takes no part in it."""


@inlined
def cluster_robust(
    influence: np.ndarray, share: np.ndarray, free: np.ndarray, variance: float
) -> tuple[float, float, float, float, float]:
    """Compare the sandwich variance of an estimate with its model's `variance`.

    Each cluster has its residuals' influence on the estimate, its share of `variance`, and one less its leverage.
    Return the sum of the shares; the sandwich as a multiple of its expectation, and Satterthwaite's degrees of freedom;
    the same multiple if all clusters weigh alike; and the part of one cluster's kurtosis that reaches the t-statistic.
    """
    total, squares, expected, expected_squares = 0.0, 0.0, 0.0, 0.0
    n_taking_part, pooled, pooled_df, concentration = 1e-9, 0.0, 0.0, 0.0
    for s in range(len(influence)):
        own, square = share[s] / variance, influence[s] * influence[s] / variance
        total += share[s]
        squares += square
        expected += own * free[s]
        expected_squares += own * own * free[s]
        levelling = 1 / (own + NEGLIGIBLE)
        n_taking_part += own * levelling
        pooled += square * levelling
        pooled_df += own * free[s] * levelling
        concentration += own * own
    expected = max(expected, 0.0)
    df = expected * expected / (max(expected_squares, 0.0) + 1e-9)
    imbalance = max(concentration - 3 / n_taking_part, 0.0)
    return total, squares / (expected + 1e-9), df, pooled / max(pooled_df, 1e-9), imbalance


def hotelling_tail(statistic: np.ndarray, df: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Return the p-value of a score of `df` terms that is scaled by its own `n` residuals.

    None is below the chance that so many residuals all have the sign that suits them.
    """
    rest = np.maximum(n - df, 1)
    return np.maximum(betainc(rest / 2, df / 2, (1 - statistic / (rest + df)).clip(0, 1)), 2 ** (1 - n)).clip(max=1)


def normal_score(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the normal deviate with the tail probability of Student's t, by Hill's series (Algorithm 395, 1970)."""
    a = df - 0.5
    b = 48 * a * a
    y = a * np.log1p(t * t / df)
    series = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b) + y + 3
    return np.copysign((series / b + 1) * np.sqrt(y), t)


def mixture_score(z: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Return the normal deviate whose p-value is the mean of several references', which lie along the first axis."""
    return signed_z((chances * two_sided(z)).sum(axis=0), z[0])


def without_skew(t: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Shrink statistics that lie in their long tail, to the root of the deviance of a Poisson count as skewed.

    One methylated read among hundreds lies many standard errors from its mean, yet is no surprise.
    """
    excess = np.maximum(t * skewness, 1e-4)
    return t * np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / excess
