"""Fit a quasi-binomial regression with a level for each group, and sum up each group's cells.

The groups' levels are absorbed, as in a regression with fixed effects, so the cost is linear in their number.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from ..._stats.cell_levels import LOADING_SD, PRIOR_CALLS, Levels
from ..._stats.products import Products, uncentred

EFFECT_SD = 2.5
"""Logits. A weak prior, which keeps a covariate's effect finite where the data alone would not."""
N_STEPS = 4
PRIOR_CELLS = 4
"""A feature is taken to have had the usual dispersion in so many more cells."""


class Cells(NamedTuple):
    """What the model knows of each cell. Labels are codes from 0."""

    group: np.ndarray
    n_groups: int
    donor: np.ndarray | None
    covariates: np.ndarray
    """(cells, columns), centred."""
    shift: np.ndarray
    """The genome-wide level in logits, which features follow with a slope near 1."""
    weight: np.ndarray
    dispersion: float = 1.0
    """The usual variance of an entry of weight 1, over m (1 − m)."""


class Sums:
    """Adds up (features, cells) by code, to (features, codes), or times each column to (features, codes, columns)."""

    def __init__(self, codes: np.ndarray, n_codes: int, columns: np.ndarray | None = None) -> None:
        values = sparse.coo_array(np.ones((len(codes), 1)) if columns is None else columns)
        width, self.shape = values.shape[1], (n_codes,) if columns is None else (n_codes, values.shape[1])
        places = values.row, codes[values.row].astype(np.int64) * width + values.col
        self.matrix = sparse.csr_array((values.data, places), (len(codes), n_codes * width))
        if self.matrix.nnz > np.prod(self.matrix.shape) / 50:
            self.matrix = self.matrix.toarray()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the sums."""
        return np.asarray(values @ self.matrix).reshape(len(values), *self.shape)


class Layout:
    """The cells, with the matrices that every block needs."""

    def __init__(self, cells: Cells) -> None:
        self.cells, group, n_groups = cells, cells.group, cells.n_groups
        self.columns = np.column_stack([uncentred(cells.covariates), cells.shift])
        self.products, self.by_group = Products(self.columns), Sums(group, n_groups)
        self.columns_by_group = Sums(group, n_groups, self.columns)
        self.prior = cells.dispersion * np.diag([EFFECT_SD**-2] * cells.covariates.shape[1] + [LOADING_SD**-2])
        self.n_donors = 0 if cells.donor is None else int(cells.donor.max()) + 1
        if cells.donor is not None:
            self.by_unit = Sums(group.astype(np.int64) * self.n_donors + cells.donor, n_groups * self.n_donors)


class Side(NamedTuple):
    """Sums over the cells on one side of each comparison, as (features, comparisons, …). Those of two groups add up.

    A cell's level y is what it would be at the average covariates, and w is its weight.
    """

    n_cells: np.ndarray
    weight: np.ndarray
    levels: np.ndarray
    """Σ w y."""
    scatter: np.ndarray
    """The variance of that sum as the cells show it: a sandwich."""
    columns: np.ndarray
    """Σ w x, with the covariates x scaled so that their effects' errors are independent, and of variance 1."""
    donor_weight: np.ndarray
    donor_levels: np.ndarray

    @property
    def level(self) -> np.ndarray:
        """The mean level, or 0 without any cell."""
        return np.clip(self.levels / np.maximum(self.weight, 1e-9), 0, 1)

    def take(self, groups: np.ndarray) -> Side:
        """Return (features, comparisons) of the groups."""
        return Side(*(each[np.arange(len(groups))[:, None], groups] for each in self))

    def rest(self) -> Side:
        """Return the sums over all other groups."""
        return Side(*(each.sum(axis=1, keepdims=True) - each for each in self))


class Groups(NamedTuple):
    """What a block of features shows of the groups."""

    sums: Side
    dispersion: np.ndarray
    df: np.ndarray
    """Each feature's dispersion within groups and its degrees of freedom, as columns."""
    residuals: np.ndarray
    """(features, cells), of about equal variance within a feature."""

    @classmethod
    def of(cls, block: Levels, layout: Layout) -> Groups:
        """Fit some features."""
        cells, by_group, weight = layout.cells, layout.by_group, block.weight * layout.cells.weight
        level, fitted, information = _fit(block.level, weight, layout)
        score, n_cells = weight * (block.level - fitted), by_group(weight > 0)
        # Where covariates move a cell towards 0 or 1, it says less of its group.
        variance = level * (1 - level)
        weight *= fitted * (1 - fitted) / variance[:, cells.group]
        total = by_group(weight)
        step = by_group(score) / np.maximum(total, 1e-9)
        level, score = level + step, score - weight * step[:, cells.group]

        residuals, spread = score / np.sqrt(weight + 1e-300), (level * (1 - level)).clip(0)
        whiten = np.linalg.inv(np.linalg.cholesky(information))
        n_effects = len(layout.prior) - np.square(whiten) @ layout.prior.diagonal() @ np.ones(len(layout.prior))
        df = np.maximum(n_cells - 1, 0)
        left = (1 - n_effects / np.maximum(df.sum(axis=1), 1)).clip(0.1)[:, None]
        prior = PRIOR_CELLS * (n_cells * spread).sum(axis=1) / np.maximum(n_cells.sum(axis=1), 1) + 1e-12
        dispersion = (np.square(residuals).sum(axis=1) + prior * cells.dispersion) / (
            (left * df * spread).sum(axis=1) + prior
        )
        scatter = by_group(score**2) * n_cells / np.maximum(df, 1) / left
        by_donor = [np.empty((*total.shape, 0))] * 2
        if layout.n_donors:
            by_donor = [
                layout.by_unit(x).reshape(*total.shape, -1) for x in (weight, score + weight * level[:, cells.group])
            ]
        sums = Side(n_cells, total, total * level, scatter, layout.columns_by_group(weight) @ whiten.mT, *by_donor)
        return cls(sums, dispersion[:, None], left * df.sum(axis=1, keepdims=True) + PRIOR_CELLS, residuals)


def _fit(observed: np.ndarray, weight: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the groups' levels at the average covariates, the cells' fitted levels, and the effects' information."""
    cells, by_group, centre = layout.cells, layout.by_group, layout.columns.mean(axis=0)
    methylated, total = by_group(weight * observed), by_group(weight)
    mean = (methylated.sum(axis=1, keepdims=True) + PRIOR_CALLS) / (total.sum(axis=1, keepdims=True) + 2 * PRIOR_CALLS)
    # Part of a call at the feature's mean keeps each group off 0 and 1.
    logits = logit((methylated + PRIOR_CALLS * mean) / (total + PRIOR_CALLS))
    effects, centred = np.zeros((len(weight), len(centre))), layout.columns - centre
    for step in range(N_STEPS + 1):
        level = expit(logits)
        fitted = expit((logits[:, cells.group] + effects @ centred.T + centred[:, -1]).clip(-25, 25))
        score, curvature = weight * (observed - fitted), weight * fitted * (1 - fitted)
        own = by_group(curvature)
        cross = layout.columns_by_group(curvature)
        means = cross / np.maximum(own, 1e-300)[..., None]
        information = layout.products(curvature) - cross.mT @ means + layout.prior
        if step < N_STEPS:
            own_score = by_group(score)
            gradient = score @ layout.columns - (own_score[:, None] @ means)[:, 0] - effects @ layout.prior
            change = np.linalg.solve(information, gradient[..., None])
            change /= np.maximum(np.abs(change).max(axis=1, keepdims=True) / 2, 1)
            own_score += PRIOR_CALLS * (mean - level) - own * ((means - centre) @ change)[..., 0]
            effects += change[..., 0]
            logits = (logits + (own_score / (own + PRIOR_CALLS * level * (1 - level))).clip(-2, 2)).clip(-25, 25)
    return level, fitted, information
