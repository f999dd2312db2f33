"""What is left of each level beyond its feature's mean, its cell's genome-wide level, and the covariates.

Features follow the cells' level more or less than one for one, which would bring it back as a component. So each
feature's slope on it is taken out too. But where types or stages differ in their level, that takes out most of their
markers' change. So features with outlying slopes keep them, if they also vary together beyond the level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import chdtrc

from ..._stats.cell_levels import Levels, fitted_levels
from ..._stats.products import Products, uncentred
from .slopes import Slopes

EFFECT_SD = 10.0
"""Logits. It only keeps an effect finite where no cell shows it."""
PRIOR_CELLS = 20
"""A feature's noise is taken to have been the usual one in so many more cells."""
SIGNIFICANCE, MISFIT = 0.001, 0.1
"""Features keep their slopes if they vary beyond the level by significantly more than this share of its standard
deviation. Steep domains bend the scale on which the level is measured, and that much may come from the bend."""


class Sweep(Protocol):
    """Passes over the blocks of features."""

    def __call__(self, function: Callable[..., Any], *shared: Any) -> Iterator[Any]:
        """Yield ``function(block, *shared)`` for each block, in order."""

    def total(self, function: Callable[..., Any], *shared: Any) -> Any:
        """Return the sum of those."""


class Placed(NamedTuple):
    """A block of levels, and its place among all features."""

    features: slice
    levels: Levels


class Nuisance(NamedTuple):
    """What the embedding is not to show."""

    shift: np.ndarray
    """Each cell's level in logits, or 0 if that is to stay."""
    design: np.ndarray
    """A constant, the covariates, and the part of the shift that they leave."""
    products: Products
    dispersion: float
    """The usual variance of an entry of weight 1, over m (1 − m)."""

    @classmethod
    def of(cls, shift: np.ndarray, covariates: np.ndarray, dispersion: float) -> Nuisance:
        """Lay out the design."""
        known = np.column_stack([np.ones(len(shift)), uncentred(covariates)])
        design = np.column_stack([known, shift - known @ np.linalg.lstsq(known, shift)[0]]).astype(np.float32)
        return cls(shift, design, Products(design), dispersion)


class _Regression(NamedTuple):
    """One step of a logistic regression of each feature on the design, from a slope of 1 + `start` on the level."""

    weights: np.ndarray
    weighted: np.ndarray
    effects: np.ndarray
    covariance: np.ndarray
    """Of each effect with the last."""

    @classmethod
    def of(cls, block: Levels, nuisance: Nuisance, start: np.ndarray | float) -> _Regression:
        fitted = fitted_levels(block, np.outer(np.float32(1 + start), np.float32(nuisance.shift)))
        weights, weighted = block.weight * fitted * (1 - fitted), block.weight * (block.level - fitted)
        identity, gradient = np.eye(nuisance.design.shape[1]), weighted @ nuisance.design
        sides = np.stack(np.broadcast_arrays(gradient, nuisance.dispersion * identity[-1]), axis=2)
        solved = np.linalg.solve(nuisance.products(weights) + identity / EFFECT_SD**2, sides)
        return cls(weights, weighted, solved[..., 0], solved[..., 1])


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
    """What was taken out as each feature's slope on the cells' level, less 1."""

    @classmethod
    def of(cls, block: Placed, nuisance: Nuisance, start: np.ndarray, kept: np.ndarray) -> Residuals:
        """Fit each feature from a slope of 1 + `start`, leave it the slope `kept`, and scale it by its own noise.

        From a slope of 1, one step would leave the curvature of steep slopes, which would be a component.
        """
        features, levels = block
        fit = _Regression.of(levels, nuisance, start[features])
        effects = (fit.effects - fit.covariance * (kept[features] / fit.covariance[:, -1])[:, None]).astype(np.float32)
        weighted = fit.weighted - fit.weights * (effects @ nuisance.design.T)
        inverse, n_seen = 1 / np.maximum(levels.weight, 1), np.count_nonzero(levels.weight, axis=1)
        unit = np.einsum("fi,fi->f", fit.weights, inverse) / np.maximum(n_seen, 1) + 1e-12
        squares = np.einsum("fi,fi,fi->f", weighted, weighted, inverse) / unit
        precision = ((n_seen + PRIOR_CELLS) / (squares + PRIOR_CELLS * nuisance.dispersion)).astype(np.float32)[:, None]
        return cls(features, fit.weights * precision, weighted * precision, unit, start[features] + effects[:, -1])


def split_slopes(sweep: Sweep, nuisance: Nuisance) -> tuple[np.ndarray, np.ndarray]:
    """Return the `start` and the `kept` of `Residuals.of`, from two sweeps over `Placed` levels."""
    slopes = Slopes.of(*np.hstack(list(sweep(_slopes, nuisance))))
    if _vary_beyond_level(sweep.total(_along_slopes, nuisance, slopes), nuisance.shift):
        return slopes.usual, slopes.estimate - slopes.usual
    return slopes.whole, np.zeros_like(slopes.whole)


def _slopes(block: Placed, nuisance: Nuisance) -> np.ndarray:
    """Return the features' means, their slopes on the cells' level less 1, and the variances of those."""
    level, weight = block.levels
    fit = _Regression.of(block.levels, nuisance, 0.0)
    mean = np.einsum("fi,fi->f", weight, level) / (weight.sum(axis=1) + 1e-9)
    return np.array([mean, fit.effects[:, -1], fit.covariance[:, -1]])


def _along_slopes(block: Placed, nuisance: Nuisance, slopes: Slopes) -> np.ndarray:
    """Return each cell's scores along the outlying slopes and along all, their information, and their variances."""
    residuals = Residuals.of(block, nuisance, slopes.whole, np.zeros_like(slopes.whole))
    both = np.array([slopes.outlying[block.features], 1 + slopes.whole[block.features]], np.float32)
    pairs = both[[0, 0, 1]] * both[[0, 1, 1]]
    sums = both @ residuals.weighted, pairs @ residuals.weights, pairs @ np.square(residuals.weighted)
    return np.vstack(sums, dtype=np.float64)


def _vary_beyond_level(sums: np.ndarray, shift: np.ndarray) -> bool:
    """Return whether the features with outlying slopes vary together among cells of one level.

    Markers do, since the level tells a cell's type or stage only roughly. Domains that follow the level steeply do not.
    This is the score test of a variance component, in a direction that the residuals had no part in choosing.
    """
    (score, level_score), (own, shared, level), squares = np.split(sums, [2, 5])
    # The level is an estimate, so its error is projected out.
    ratio = shared / (level + 1e-300)
    noise = squares[0] - 2 * ratio * squares[1] + ratio**2 * squares[2]
    variance = noise + (MISFIT * shift.std() * (own - ratio * shared)) ** 2
    chi_squares = (score - ratio * level_score)[noise > 0] ** 2 / variance[noise > 0]
    return bool(chdtrc(len(chi_squares), chi_squares.sum()) < SIGNIFICANCE)
