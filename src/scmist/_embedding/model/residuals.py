"""What is left of each level beyond its feature's mean, its cell's genome-wide level, and the covariates.

Features follow the cells' level a little more or less than one for one, which would bring it back as a component. So
those slopes are taken out too. They go with a feature's mean: unmethylated islands hardly follow at all. Partially
methylated domains follow steeply. The few features whose slope lies far from all that keep the rest: they change along
with the level, as where types differ in their level, and not because of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..._stats.cell_levels import Levels, fitted_levels
from ..._stats.products import Products, uncentred

USUAL_SDS, OWN_SD = np.geomspace(0.05, 1.1, 19), 0.5
"""The spreads of the two kinds of slope: those that are tried for the usual kind, and that of the other."""
OWN_SHARES = np.geomspace(1e-4, 0.1, 9)
"""The other kind is rare. What moves more features shows beyond the level too, unless it is the level itself."""
MAX_BINS, BIN_FEATURES = 20, 100
"""The trend of the slopes runs through at most so many bins of the features' means, of at least so many features."""
EFFECT_SD = 10.0
"""Logits. It only keeps an effect finite where no cell shows it."""
PRIOR_CELLS = 20
"""A feature's noise is taken to have been the usual one in so many more cells."""

# ``sweep(function, *arguments)`` yields ``function(block, *arguments)`` for each block of features, in order.
Sweep = Callable[..., Iterator[Any]]


class SlopeTrend(NamedTuple):
    """The usual slope on the cells' level, less 1, at some means of features."""

    means: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, mean: np.ndarray, slope: np.ndarray, error: np.ndarray) -> SlopeTrend:
        """Return running medians, weighted by precision."""
        bins = np.array_split(np.argsort(mean), np.clip(len(mean) // BIN_FEATURES, 1, MAX_BINS))
        medians = [np.quantile(slope[own], 0.5, weights=1 / error[own], method="inverted_cdf") for own in bins]
        return cls(np.array([np.median(mean[own]) for own in bins]), np.array(medians))

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        """Return it at each mean."""
        return np.interp(mean, self.means, self.slopes)


class SlopePrior(NamedTuple):
    """A mixture of two normal distributions for features' slopes on the cells' level, less their trend."""

    usual_sd: float
    own_share: float

    @classmethod
    def of(cls, slope: np.ndarray, error: np.ndarray) -> SlopePrior:
        """Return the most likely one, given estimates and their variances."""
        priors = (cls(*each) for each in product(USUAL_SDS, OWN_SHARES))
        return max(priors, key=lambda prior: np.logaddexp(*prior.log_densities(slope, error)).sum())

    def log_densities(self, slope: np.ndarray, error: np.ndarray) -> list[np.ndarray]:
        """Return the usual kind's and the other's, each with its share."""
        kinds = (1 - self.own_share, error + self.usual_sd**2), (self.own_share, error + OWN_SD**2)
        return [np.log(share) - (np.log(variance) + slope**2 / variance) / 2 for share, variance in kinds]

    def usual_part(self, slope: np.ndarray, error: np.ndarray) -> np.ndarray:
        """Return the posterior mean of each slope, counting those of the other kind as 0."""
        usual, own = self.log_densities(slope, error)
        return np.exp(usual - np.logaddexp(usual, own)) * slope / (1 + error / self.usual_sd**2)


class Nuisance(NamedTuple):
    """What the embedding is not to show."""

    shift: np.ndarray
    """Each cell's level in logits, or 0 if that is to stay."""
    design: np.ndarray
    """A constant, the covariates, and the part of the shift that they leave."""
    products: Products
    dispersion: float
    """The usual variance of an entry of weight 1, over m (1 − m)."""
    trend: SlopeTrend
    prior: SlopePrior

    @classmethod
    def of(cls, sweep: Sweep, shift: np.ndarray, covariates: np.ndarray, dispersion: float) -> Nuisance:
        """Lay out the design, and estimate the prior in a `sweep` over `Levels`."""
        known = np.column_stack([np.ones(len(shift)), uncentred(covariates)])
        design = np.column_stack([known, shift - known @ np.linalg.lstsq(known, shift)[0]]).astype(np.float32)
        nuisance = cls(
            shift, design, Products(design), dispersion, SlopeTrend(*np.zeros((2, 1))), SlopePrior(OWN_SD, 0.5)
        )
        if not shift.any():
            return nuisance
        mean, slope, error = np.hstack(list(sweep(lambda block: _Regression.of(block, nuisance).slopes)))
        trend = SlopeTrend.of(mean, slope, error)
        return nuisance._replace(trend=trend, prior=SlopePrior.of(slope - trend(mean), error))


class _Regression(NamedTuple):
    """One step of a logistic regression of each feature on the design, from the trend's slope plus `start`."""

    mean: np.ndarray
    weights: np.ndarray
    weighted: np.ndarray
    effects: np.ndarray
    covariance: np.ndarray
    """Of each effect with the last."""

    @classmethod
    def of(cls, block: Levels, nuisance: Nuisance, start: np.ndarray | float = 0.0) -> _Regression:
        mean = np.einsum("fi,fi->f", block.weight, block.level) / (block.weight.sum(axis=1) + 1e-9)
        fitted = fitted_levels(block, np.outer(1 + nuisance.trend(mean) + start, nuisance.shift))
        weights, weighted = block.weight * fitted * (1 - fitted), block.weight * (block.level - fitted)
        identity, gradient = np.eye(nuisance.design.shape[1]), weighted @ nuisance.design
        sides = np.stack(np.broadcast_arrays(gradient, nuisance.dispersion * identity[-1]), axis=2)
        solved = np.linalg.solve(nuisance.products(weights) + identity / EFFECT_SD**2, sides)
        return cls(mean, weights, weighted, solved[..., 0], solved[..., 1])

    @property
    def slopes(self) -> np.ndarray:
        """The features' means, their slopes on the cells' level beyond the trend, and the variances of those."""
        return np.array([self.mean, self.effects[:, -1], self.covariance[:, -1]])


@dataclass(frozen=True)
class Residuals:
    """A block of features, one per row, as working residuals in logits."""

    features: slice
    """The block's place among all features."""
    weights: np.ndarray
    """The precision of each residual."""
    weighted: np.ndarray
    """Each residual times its weight."""
    unit: np.ndarray
    """What a logit is in each feature, in methylation units."""
    slope: np.ndarray
    """What was taken out as each feature's slope on the cells' level."""

    @classmethod
    def of(cls, features: slice, block: Levels, nuisance: Nuisance) -> Residuals:
        """Fit each feature, and scale it by its own noise."""
        start = nuisance.prior.usual_part(*_Regression.of(block, nuisance).slopes[1:])
        # One step leaves the curvature of steep slopes, which would be a component.
        fit = _Regression.of(block, nuisance, start)
        mean, step, error = fit.slopes
        kept = start + step - nuisance.prior.usual_part(start + step, error)
        effects = (fit.effects - fit.covariance * (kept / error)[:, None]).astype(np.float32)
        weighted = fit.weighted - fit.weights * (effects @ nuisance.design.T)
        inverse, n_seen = 1 / np.maximum(block.weight, 1), np.count_nonzero(block.weight, axis=1)
        unit = np.einsum("fi,fi->f", fit.weights, inverse) / np.maximum(n_seen, 1) + 1e-12
        squares = np.einsum("fi,fi,fi->f", weighted, weighted, inverse) / unit
        precision = ((n_seen + PRIOR_CELLS) / (squares + PRIOR_CELLS * nuisance.dispersion)).astype(np.float32)[:, None]
        slope = nuisance.trend(mean) + start + effects[:, -1]
        return cls(features, fit.weights * precision, weighted * precision, unit, slope)
