"""Which part of a feature's slope on the cells' level is usual, and which may be a change of its own.

Usual slopes go with a feature's mean: unmethylated islands hardly follow the level at all. Around that trend, slopes
are a mixture of two normal distributions, the usual kind and a rare other kind.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

USUAL_SDS, OWN_SD = np.geomspace(0.05, 1.1, 19), 0.5
"""The spreads of the two kinds of slope: those that are tried for the usual kind, and that of the other."""
OWN_SHARES = np.geomspace(1e-4, 0.1, 9)
"""The other kind is rare. What moves more features shows beyond the level too, unless it is the level itself."""
MAX_BINS, BIN_FEATURES = 20, 100
"""The trend runs through at most so many bins of the features' means, of at least so many features."""


class Slopes(NamedTuple):
    """Each feature's slope on the cells' level, less 1."""

    estimate: np.ndarray
    usual: np.ndarray
    """The posterior mean, with the trend in place of a slope of the other kind."""
    outlying: np.ndarray
    """What the other kind adds to that."""

    @property
    def whole(self) -> np.ndarray:
        """The posterior mean."""
        return self.usual + self.outlying

    @classmethod
    def of(cls, mean: np.ndarray, slope: np.ndarray, error: np.ndarray) -> Slopes:
        """Fit the mixture to estimates of the slopes less 1, and their variances."""
        trend = _trend(mean, slope, error)
        away = slope - trend

        def log_densities(usual_sd: float, own_share: float) -> list[np.ndarray]:
            kinds = (1 - own_share, error + usual_sd**2), (own_share, error + OWN_SD**2)
            return [np.log(share) - (np.log(variance) + away**2 / variance) / 2 for share, variance in kinds]

        best = max(product(USUAL_SDS, OWN_SHARES), key=lambda prior: np.logaddexp(*log_densities(*prior)).sum())
        usual, other = log_densities(*best)
        is_usual = np.exp(usual - np.logaddexp(usual, other))
        if_usual, if_other = (away / (1 + error / sd**2) for sd in (best[0], OWN_SD))
        return cls(slope, trend + is_usual * if_usual, (1 - is_usual) * if_other)


def _trend(mean: np.ndarray, slope: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Return running medians, weighted by precision."""
    bins = np.array_split(np.argsort(mean), np.clip(len(mean) // BIN_FEATURES, 1, MAX_BINS))
    medians = [np.quantile(slope[own], 0.5, weights=1 / error[own], method="inverted_cdf") for own in bins]
    return np.interp(mean, [np.median(mean[own]) for own in bins], medians)
