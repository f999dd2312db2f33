"""Small-sample references for studentised scores."""

import numpy as np


def normal_score(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the normal deviate with the tail probability of Student's t, by Hill's series (Algorithm 395, 1970)."""
    a = df - 0.5
    b = 48 * a * a
    y = a * np.log1p(t * t / df)
    series = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + b) + y + 3
    return np.copysign((series / b + 1) * np.sqrt(y), t)


def without_skew(t: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Shrink statistics that lie in their long tail, to the root of the deviance of a Poisson count as skewed.

    One methylated read among hundreds lies many standard errors from its mean, yet is no surprise.
    """
    excess = np.maximum(t * skewness, 1e-4)
    return t * np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / excess
