"""How the replicates' spread differs from place to place, and each place's spread in the light of that.

As in Smyth's moderated t-test, the true spreads follow a scaled inverse chi-squared distribution. Each contrast has its
own in each band of methylation levels, since reads near 0 and 1 scatter in other ways than those in between.
"""

from typing import NamedTuple

import numpy as np

from ..._stats.dispersion import PRIOR_DFS, VarianceMixture, VariancePrior, fit_scaled_f
from .comparison import Comparison

BANDS = np.array([0.01, 0.05, 0.15])
"""Values of p (1 − p) that divide the bands: levels of about 1%, 5% and 18%, or as far from 100%."""
MOST_RESIDUALS = 4000


class SpreadPrior(NamedTuple):
    """What places of each kind and band have in common."""

    kinds: VarianceMixture
    scale: np.ndarray
    """(kinds, bands, contrasts): the typical spread."""
    df: np.ndarray
    """(kinds, bands, contrasts): how closely places keep to it, in degrees of freedom."""
    tail_df: np.ndarray
    """(bands, 1): how heavy the tails of one sample are among the others, as those of a t distribution."""

    @classmethod
    def of(cls, comparison: Comparison, variability: np.ndarray, evidence: Comparison) -> "SpreadPrior":
        """Fit the prior to places that lie far enough apart to be nearly independent."""
        variance, freedom = _residual_variance(evidence)
        kinds = VarianceMixture.of(variance[freedom > 0.9], freedom[freedom > 0.9])
        variable = kinds.chance_variable(variance, freedom)
        band, usable = np.searchsorted(BANDS, variability), has_replicates(comparison)
        scale, df = np.empty((2, 2, len(BANDS) + 1, usable.shape[1]))
        for k, b, c in np.ndindex(scale.shape):
            places, weight = usable[:, c] & (band == b), variable if k else 1 - variable
            scale[k, b, c], df[k, b, c] = fit_scaled_f(
                comparison.spread[places, c], comparison.df[places, c], weight[places]
            )
        # Without any replicates the model's variance is an assumption, and no estimate with an error of its own.
        df[..., ~usable.any(axis=0)] = PRIOR_DFS[-1]
        tails = [[_tail_df(comparison.residual[band == b], comparison.freedom[band == b])] for b in range(len(BANDS) + 1)]
        return cls(kinds, scale, df, np.array(tails))

    def chance_variable(self, evidence: Comparison) -> np.ndarray:
        return self.kinds.chance_variable(*_residual_variance(evidence))

    def moderate(self, comparison: Comparison, variability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        band = np.searchsorted(BANDS, variability)
        local = np.maximum(comparison.spread, comparison.pooled_spread)
        spread, df = VariancePrior(self.scale[:, band], self.df[:, band]).moderate(local, comparison.df)
        return spread, np.minimum(df, self.tail_df[band] / (comparison.imbalance + 1e-9))


def _residual_variance(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    df = np.maximum(comparison.freedom.sum(axis=1), 1e-6)
    return np.einsum("ti,ti->t", comparison.residual, comparison.residual) / df, df


def has_replicates(comparison: Comparison) -> np.ndarray:
    """Return whether the residuals show how much each contrast varies at each site."""
    return np.isfinite(comparison.variance) & (comparison.df > 0.9)


def _tail_df(residual: np.ndarray, freedom: np.ndarray) -> float:
    """Fit a t distribution to each residual over the spread of the place's other samples."""
    usable = freedom > 0.5
    squares, df = (residual**2).sum(axis=1, keepdims=True), freedom.sum(axis=1, keepdims=True)
    own, usual = residual**2 / np.maximum(freedom, 0.5), squares.sum() / (df.sum() + 1e-9) + 1e-9
    # As if one more sample had the band's usual spread, since all others may agree exactly.
    ratios = (own * df / (np.maximum(squares - own, 0) + usual))[usable]
    ratios = ratios[:: len(ratios) // MOST_RESIDUALS + 1]
    return fit_scaled_f(ratios, np.ones(len(ratios)))[1]
