"""Each cell's genome-wide level, as a shift g of its logits that feature f follows with a loading b ~ N(1, s²).

g follows the features near the most common trend, and s comes from how features follow cells that differ at one and
the same time.

A feature would seem to follow a shift that holds its own noise. So each half of the features takes the cells'
differences at one time from the other half.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..._stats.global_level import most_common, smoothed
from .algebra import Stack, invert, row_products
from .basis import LEVEL_SD, TREND_SD, Spline
from .donors import DonorPrior
from .entries import Observed
from .families import Family
from .families.base import per_entry
from .fit import OK, usable
from .hypotheses import N_SHAPES, shapes
from .layout import Cells, Layout
from .mode import expand, information_floor
from .pilot import Pilot
from .regression import Frame, Regression

MIN_FEATURES = 20
MIN_CELLS = 10
N_ROUNDS = 3
TYPICAL_LOADING_SD = 0.25
"""What s is taken for, within a factor of about 3, where cells at one time differ too little to show it."""
GENOME_LOADING_SD = 0.5
"""The s of features that do not stand for the genome, and follow its level more loosely."""
_LOADING_SDS = np.geomspace(0.01, 2, 60)


@dataclass(frozen=True)
class Shift:
    """The cells' shifts as the features take them, and s."""

    values: np.ndarray
    """(1 or 2, cells): for all features, or for those of each half."""
    loading_sd: float | None
    half: np.ndarray | None = None
    """Of each feature: 0 or 1."""

    @classmethod
    def for_all(cls, values: np.ndarray, loading_sd: float | None) -> Shift:
        """Return shifts that hold none of the features' own noise."""
        return cls(values[None], loading_sd)

    @property
    def mean(self) -> np.ndarray:
        """Each cell's shift."""
        return self.values.mean(axis=0)


def trend_design(cells: Cells, over: Cells | None = None) -> np.ndarray:
    """Return a constant and the slowest shapes of change for each group or lineage. `over` are all cells, of rows."""
    time = (over or cells).time
    return row_products(cells.membership, shapes(Spline.of(time), cells.time, time, N_SHAPES))


def curve_design(cells: Cells) -> np.ndarray:
    """Return a spline for each group or lineage."""
    return row_products(cells.membership, Spline.of(cells.time)(cells.time))


@dataclass(frozen=True)
class Trends(Stack):
    """What features do beyond the present shifts."""

    column: np.ndarray
    trend: np.ndarray
    precision: np.ndarray
    loading_score: np.ndarray
    """The gradient in the loading at 1, whatever the trend."""
    loading_information: np.ndarray


@dataclass(frozen=True)
class GlobalLevel:
    """An estimate of the shifts and of s, and the features that it goes by."""

    cells: Cells
    family: Family
    shift: Shift
    say: np.ndarray
    """How much each feature counts, by how near it lies to the most common trend."""

    @classmethod
    def start(cls, cells: Cells, family: Family, half: np.ndarray, shift: np.ndarray) -> GlobalLevel:
        """Start both halves from a rough shift."""
        return cls(cells, family, Shift(np.tile(shift, (2, 1)), TYPICAL_LOADING_SD, half), np.ones(len(half)))

    def regression(self, half: int) -> Regression:
        """Return each feature's model: a level, a smooth trend for each group or lineage, covariates and the shift."""
        layout = Layout.of(replace(with_shift(self.cells, self.shift.values[half]), donor=None), np.empty(0))
        design = trend_design(layout.rows, self.cells)
        design[:, 0] = 1
        precision = np.diag(np.where(np.arange(design.shape[1]), TREND_SD, LEVEL_SD) ** -2)
        frame = Frame(layout, self.family, design[:, :0], self.shift.loading_sd)
        return Regression(frame, sparse.csr_array(design), precision)

    def refined(self, trends: Trends, by_cell: np.ndarray) -> GlobalLevel:
        """Take a Newton step for each half and cell, move by the most common trend, and shrink what is noise."""
        # In these coordinates a feature's terms are about independent, and equally precise.
        whiten = np.linalg.cholesky(trends.precision.mean(axis=0))
        variances = (whiten.T @ invert(trends.precision) * whiten.T).sum(axis=2)
        common, nearness = most_common(trends.trend @ whiten, 1 / variances.mean(axis=1))
        say = self.say.copy()
        say[trends.column] = nearness
        score, information, spread = by_cell[:, 0], by_cell[:, 1] + 1e-9, by_cell[:, 2] + 1e-9
        raw = (
            self.shift.values
            + score / information
            + trend_design(self.cells)[:, 1:] @ np.linalg.solve(whiten.T, common)
        )
        noise = spread / information**2
        weights = 1 / (noise + np.median(noise))
        smooth = smoothed(curve_design(self.cells), np.average(raw, axis=0, weights=weights), weights.sum(axis=0))
        # The halves have only the truth in common.
        variance = max(np.average((raw - smooth).prod(axis=0), weights=weights.prod(axis=0)), 0)
        shifts = (smooth + (raw - smooth) * variance / (variance + noise))[::-1]
        sd = loading_sd(trends.loading_score, trends.loading_information)
        return replace(self, shift=Shift(shifts - shifts.mean(), sd, self.shift.half), say=say)


def with_shift(cells: Cells, shift: np.ndarray) -> Cells:
    """Add each cell's shift as the last covariate."""
    return replace(cells, covariates=np.column_stack([cells.covariates, shift]))


def gather(
    observed: Observed, columns: np.ndarray, regression: Regression, say: np.ndarray
) -> tuple[Trends, np.ndarray] | None:
    """Fit a block. Return its trends and, for each cell's shift, the gradient, the information and the variance."""
    frame, n_cells = regression.frame, len(regression.frame.layout.order)
    entries, status, _ = usable(observed, frame, MIN_CELLS)
    if not len(entries):
        return None
    columns, pilot = columns[status == OK], Pilot.of(entries, regression, DonorPrior.vague(0, 0))
    mode, last, free = pilot.mode, regression.effects.stop - 1, slice(1, regression.coefficients.stop)
    covariance = invert(expand(pilot.entries, regression, mode).information, information_floor(regression))
    loading, precision = mode.position[:, last], 1 / covariance[:, last, last]
    own = np.maximum(precision - regression.prior[1][last, last], 0)
    trends = Trends(columns, mode.position[:, free], invert(covariance[:, free, free]), precision * (loading - 1), own)

    terms, weight = regression.terms(pilot.entries, mode.position, mode.deviations), say[columns] * mode.converged
    sums = (
        (terms.score, weight * loading),
        (terms.curvature, weight * loading**2),
        (terms.curvature, (weight * loading) ** 2),
    )
    by_cell = np.empty((3, n_cells))
    by_cell[:, frame.layout.order] = [
        np.bincount(entries.cell, x * per_entry(k, entries.counts), n_cells) for x, k in sums
    ]
    return trends, by_cell


def loading_sd(score: np.ndarray, information: np.ndarray) -> float:
    """Return the root of the posterior mean of s², from each feature's gradient and information at a loading of 1."""
    variance = _LOADING_SDS[:, None] ** 2
    fit = score**2 * variance / (1 + variance * information) - np.log1p(variance * information)
    return float(
        np.sqrt(softmax((fit.sum(axis=1) - np.log(_LOADING_SDS / TYPICAL_LOADING_SD) ** 2 / 0.3) / 2) @ _LOADING_SDS**2)
    )
