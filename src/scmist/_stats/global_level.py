"""Weights for finding the most common among noisy trends."""

import numpy as np
from scipy.special import chdtrc, chdtri


def nearness_of(distance: np.ndarray, df: int) -> np.ndarray:
    """Return each trend's p-value of lying at a centre, from its squared distance in units of its noise.

    Where few lie within their noise of the centre, distances are scaled until a quarter do.
    """
    return chdtrc(df, distance / max(np.quantile(distance, 0.25) / chdtri(df, 0.75), 1))
