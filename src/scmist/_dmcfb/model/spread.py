"""How the replicates' spread differs from place to place, and each place's spread in the light of that.

As in Smyth's moderated t-test, the true spreads follow a scaled inverse chi-squared distribution. Each contrast has its
own in each band of methylation levels, since reads near 0 and 1 scatter in other ways than those in between, and for
each of two kinds of place: the usual, and the variable. A variable site has a variant, and its own residuals show that.
A variable window lies in a domain where individuals differ, which shows far better in their means over the domain.
"""

from typing import NamedTuple

import numpy as np

from ..._stats.dispersion import PRIOR_DFS, VarianceMixture, VariancePrior, fit_scaled_f
from ..._stats.score_test import mixture_score, normal_score, without_skew
from .comparison import Comparison

BANDS = np.array([0.01, 0.05, 0.15])
"""Values of p (1 − p) that divide the bands: levels of about 1%, 5% and 18%, or as far from 100%."""
VARIABLE_DF = 6.0
"""The most freedom that the prior lends a place that is surely variable. It may rest on very few domains."""


class Moderated(NamedTuple):
    """A comparison with moderated variances. The first four are (sites, contrasts), as means over the kinds."""

    estimate: np.ndarray
    variance: np.ndarray
    spread: np.ndarray
    df: np.ndarray
    skewness: np.ndarray
    by_kind: tuple[np.ndarray, np.ndarray, np.ndarray]
    """Each kind's probability, variance and degrees of freedom."""

    def z(self) -> np.ndarray:
        """Return the z-score of the mixture of the kinds' t distributions."""
        chances, variance, df = self.by_kind
        return mixture_score(normal_score(without_skew(self.estimate / np.sqrt(variance), self.skewness), df), chances)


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
    def of(cls, comparison: Comparison, evidence: Comparison) -> "SpreadPrior":
        """Fit the prior to places that are nearly independent. The residuals of `evidence` tell each one's kind."""
        variance, freedom = _residual_variance(evidence)
        kinds = VarianceMixture.of(variance[freedom > 0.9], freedom[freedom > 0.9])
        variable = kinds.chance_variable(variance, freedom)
        usable, chances = has_replicates(comparison).T, np.array([1 - variable, variable])[:, None]
        spread, freedom = (np.where(usable, values.T, 1) for values in (comparison.spread, comparison.df))
        in_band = np.searchsorted(BANDS, comparison.variability) == np.arange(len(BANDS) + 1)[:, None]
        priors = [fit_scaled_f(spread[:, at], freedom[:, at], chances[..., at] * usable[:, at]) for at in in_band]
        scale, df = np.stack(priors, axis=2)
        scale[1] = scale.max(axis=0)  # Else the second kind could become that of places where all agree by chance.
        # Without any replicates the model's variance is an assumption, and no estimate with an error of its own.
        df[..., ~usable.any(axis=1)] = PRIOR_DFS[-1]
        tails = [[_tail_df(comparison.residual[at], comparison.freedom[at])] for at in in_band]
        return cls(kinds if usable.any() else kinds._replace(log_odds=-np.inf), scale, df, np.array(tails))

    def chance_variable(self, evidence: Comparison) -> np.ndarray:
        """Return each place's probability of being of the variable kind, by its residuals."""
        return self.kinds.chance_variable(*_residual_variance(evidence))

    def chance_in_domain(self, domains: Comparison) -> np.ndarray:
        """Return that probability for domains. It is lower where the groups agree too, and a block never raises it."""
        return np.minimum(self.chance_variable(domains), self.kinds.chance_variable(*_null_variance(domains)))

    def chance_variant(self, sites: Comparison) -> np.ndarray:
        """Return that probability for sites that stand out, or the chance that a variant's genotypes made them so.

        Genotypes that go with the groups leave no residuals. That happens at most as often as coins agree.
        """
        variance, df = _null_variance(sites)
        return np.maximum(self.chance_variable(sites), self.kinds.chance_variable(variance, df) * 0.5 ** (df - 1))

    def moderate(self, comparison: Comparison, variable: np.ndarray) -> Moderated:
        """Moderate each spread, given each place's chance of being `variable`.

        Of Welch's spread and Student's it takes the larger. Welch's guards against a small group that varies more, and
        Student's against a small group that agrees by chance, as when methylated molecules are rare. A
        contrast that rests on one or two samples among many has their tails, however well its variance is known.
        """
        band, chances = np.searchsorted(BANDS, comparison.variability), np.array([1 - variable, variable])[..., None]
        prior = VariancePrior(self.scale.take(band, axis=1), self.df.take(band, axis=1))
        prior.df[1] = np.minimum(prior.df[1], VARIABLE_DF / (chances[1] + 1e-9))
        spreads, dfs = prior.moderate(np.maximum(comparison.spread, comparison.pooled_spread), comparison.df)
        dfs = np.minimum(dfs, self.tail_df[band] / (comparison.imbalance + 1e-9))
        spread, df = (chances * spreads).sum(axis=0), (chances * dfs).sum(axis=0)
        estimate = np.where(np.isfinite(comparison.variance), comparison.estimate, 0)
        by_kind = chances, comparison.variance * spreads, dfs
        return Moderated(estimate, comparison.variance * spread, spread, df, comparison.skewness, by_kind)


def _residual_variance(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    df = np.maximum(np.einsum("ti->t", comparison.freedom), 1e-6)
    return np.einsum("ti,ti->t", comparison.residual, comparison.residual) / df, df


def _null_variance(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Count the strongest contrast among the residuals, as it is under the null."""
    variance, df = _residual_variance(comparison)
    return (variance * df + (comparison.estimate**2 / comparison.variance).max(axis=1)) / (df + 1), df + 1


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
    return float(fit_scaled_f(ratios, np.ones(len(ratios))).df)
