"""Score tests of each group against the rest or a reference, and against each other group.

The variance of a difference is the larger of what the model expects at the two sides' common level, and what the cells
show. The first is too small for a group that varies more than others, and the second where one state is rare and by
chance absent. The mean of few cells is skewed, and the score is shrunk for that.

A marker is specific if the group differs, one way, from each other group. Only the highest and the lowest group can,
so two rows of pairs are enough, and the largest p-value in a row tests it (Berger 1982).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..._stats.multiplicity import qvalues, two_sided
from ..._stats.score_test import mixture_score, normal_score, without_skew
from .donors import GRID, on_grid
from .groups import Groups, Side

SIGNIFICANT = 0.05
SKEW = 2.0
"""The skewness of a beta distribution near 0 or 1, over that of a count with its mean and variance."""


class Question(NamedTuple):
    """What is asked of every feature."""

    reference: int | None
    """A group, or None for the rest."""
    min_cells: int
    donor_prior: np.ndarray | None = None
    """(groups, grid)."""
    donor_freedom: float = 1.0
    """The share of the differences between donors that their covariates leave."""


class Comparison(NamedTuple):
    """(features, comparisons) arrays of one side against another, as the cells alone give them."""

    sides: tuple[Side, Side]
    common: np.ndarray
    """The level of both sides together."""
    unit: np.ndarray
    """The variance of a cell of weight 1 at that level."""
    df: np.ndarray
    is_tested: np.ndarray

    @classmethod
    def of(cls, one: Side, other: Side, groups: Groups, min_cells: int) -> Comparison:
        """Set one side against the other."""
        common = ((one.levels + other.levels) / np.maximum(one.weight + other.weight, 1e-9)).clip(1e-6, 1 - 1e-6)
        is_tested = np.minimum(one.n_cells, other.n_cells) >= min_cells
        return cls((one, other), common, groups.dispersion * common * (1 - common), groups.df, is_tested)

    def with_donors(self) -> np.ndarray:
        """Return `on_grid`, as (3, features, comparisons, grid), with the difference in methylation units."""
        slope = (self.common * (1 - self.common))[..., None]
        weight = np.array([side.donor_weight for side in self.sides]).clip(0)
        levels = np.array([side.donor_levels for side in self.sides]) / np.maximum(weight, 1e-9)
        precision, level = (
            np.ascontiguousarray(x).reshape(2, slope.size, -1)
            for x in (weight * slope**2 / self.unit[..., None], (levels - self.common[..., None]) / slope)
        )
        found = on_grid(precision, level, GRID).reshape(3, *self.common.shape, len(GRID))
        return found * np.array([slope, slope**2, slope**0])

    def test(self, prior: np.ndarray | None, donor_freedom: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the differences and their z-scores, with NaN for too few cells."""
        one, other = self.sides
        a, b = (1 / np.maximum(side.weight, 1e-9) for side in self.sides)
        difference, by_model = one.level - other.level, self.unit * (a + b)
        apart = np.square(one.columns * a[..., None] - other.columns * b[..., None]).sum(axis=2)
        variance = np.maximum(by_model, one.scatter * a**2 + other.scatter * b**2)
        variance += self.unit * self.common * (1 - self.common) * apart
        z = difference / np.sqrt(variance)
        if prior is not None:
            differences, variances, log_likelihood = self.with_donors()
            chances = softmax(log_likelihood + np.log(prior), axis=2)
            difference = (chances * differences).sum(axis=2)
            each = differences * np.sqrt((donor_freedom * by_model / variance)[..., None] / variances)
            z = np.copysign(mixture_score(np.moveaxis(each, 2, 0), np.moveaxis(chances, 2, 0)), difference)
        skewness = (
            SKEW * (1 - 2 * self.common) * (a - b) * np.sqrt(by_model) / (a + b) / (self.common * (1 - self.common))
        )
        z = normal_score(without_skew(z, skewness), self.df)
        return np.where(self.is_tested, difference, np.nan), np.where(self.is_tested, z, np.nan)


def against_reference(groups: Groups, question: Question) -> Comparison:
    """Set each group against the reference, which includes itself, or against the rest."""
    sums = groups.sums
    other = sums.rest() if question.reference is None else sums.take(np.full(sums.weight.shape, question.reference))
    return Comparison.of(sums, other, groups, question.min_cells)


def compare(groups: Groups, question: Question) -> dict[str, np.ndarray]:
    """Return (features, groups) results. Only the highest and the lowest group have a ``specific_pvalue``."""
    sums, prior, rows = groups.sums, question.donor_prior, np.arange(len(groups.df))
    difference, z = against_reference(groups, question).test(prior, question.donor_freedom)
    height = difference * (1 - sums.weight / np.maximum(sums.weight.sum(axis=1, keepdims=True), 1e-9))
    if question.reference is not None:
        height, z[:, question.reference] = difference.copy(), np.nan
    specific = np.full(z.shape, np.nan)
    for sign in (1, -1):
        best = np.nan_to_num(sign * height, nan=-np.inf).argmax(axis=1)
        pairs = Comparison.of(sums.take(np.tile(best[:, None], z.shape[1])), sums, groups, question.min_cells)
        each = sign * pairs.test(None if prior is None else prior[best, None], question.donor_freedom)[1]
        each[rows, best] = np.nan
        goes_this_way = sign * difference[rows, best] > 0
        specific[rows[goes_this_way], best[goes_this_way]] = two_sided(
            np.fmin.reduce(each[goes_this_way], axis=1).clip(0)
        )
    level = np.where(sums.n_cells > 0, sums.level, np.nan)
    is_constant = ~(np.fmax.reduce(level, axis=1) > 1e-6) | ~(np.fmin.reduce(level, axis=1) < 1 - 1e-6)
    z[is_constant] = np.nan
    return {
        "level": level,
        "n_cells": sums.n_cells,
        "difference": np.where(np.isnan(z), np.nan, difference),
        "score": z,
        "pvalue": two_sided(z),
        "specific_pvalue": specific,
    }


def are_specific(qvalue: np.ndarray, specific_pvalue: np.ndarray) -> np.ndarray:
    """Return which significant markers are specific too, at a false discovery rate of 5% among those. NaN is none."""
    return qvalues(np.where(qvalue <= SIGNIFICANT, specific_pvalue, np.nan)) <= SIGNIFICANT
