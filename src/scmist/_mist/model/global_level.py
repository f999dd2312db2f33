"""Each cell's genome-wide level, as a shift g of its logits that feature f follows with a loading b ~ N(1, s²).

The mean over features would take up whatever many of them do on their own. So g follows the features near the most
common trend, and s comes from how features follow cells that differ at one and the same time.

A feature would seem to follow a shift that holds its own noise. So each half of the features takes the cells'
differences at one time from the other half.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import fdtrc, softmax

from ..._core.jit import kernel
from ..._stats.global_level import nearness_of
from .algebra import Stack, inner, invert, row_products, times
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
_LOADING_SDS = np.geomspace(0.01, 2, 60)


@kernel
def rough_terms(methylated: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return, for each cell, sums over its observed features of level − m, of m (1 − m) and of 1.

    Here m is the feature's mean level. The ratio of the first two is roughly the cell's shift in logits.
    """
    terms = np.zeros((3, total.shape[1]))
    levels = np.empty(total.shape[1])
    for f in range(len(total)):
        summed = n_seen = 0.0
        for j in range(len(levels)):
            levels[j] = methylated[f, j] / max(total[f, j], 1)
            summed += levels[j]
            n_seen += total[f, j] > 0
        mean = summed / max(n_seen, 1)
        for j in range(len(levels)):
            seen = np.float64(total[f, j] > 0)
            terms[0, j] += seen * (levels[j] - mean)
            terms[1, j] += seen * mean * (1 - mean)
            terms[2, j] += seen
    return terms


def rough_shift(terms: np.ndarray) -> np.ndarray:
    """Return each cell's shift from the sum of `rough_terms`. A cell with no data gets 0."""
    return np.divide(terms[0], terms[1], out=np.zeros(terms.shape[1]), where=terms[1] > 0)


def drift(terms: np.ndarray, cells: Cells) -> float:
    """Return the largest change of the level along time in any group, or 0 if chance could explain it."""
    largest, shift = 0.0, rough_shift(terms)
    for own in ((cells.group == group) & (terms[1] > 0) for group in range(cells.n_groups)):
        if len(np.unique(cells.time[own])) < 2:
            continue
        time, values, weights = cells.time[own], shift[own], terms[1, own] / terms[1, own].sum()
        design = shapes(Spline.of(time), time, time, N_SHAPES)
        fitted, n_shapes = _smoothed(design, values, weights), design.shape[1] - 1
        explained, df = weights @ (fitted - weights @ values) ** 2, len(time) - n_shapes - 1
        ratio = explained * df / n_shapes / (weights @ (values - fitted) ** 2 + 1e-300)
        if df > 0 and fdtrc(n_shapes, df, ratio) < 1e-3:
            # Noise alone would give a ratio of 1.
            largest = max(largest, float(np.ptp(np.quantile(fitted, [0.02, 0.98])) * np.sqrt(1 - 1 / ratio)))
    return largest


def notable_drift(n_features: int) -> float:
    """Return the drift in logits that is worth a warning. Among few features, some that change can move the mean."""
    return max(0.15, 3 / np.sqrt(n_features))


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
    half: np.ndarray
    """Of each feature: 0 or 1."""
    shifts: np.ndarray
    """(2, cells): for the features of each half."""
    say: np.ndarray
    """How much each feature counts, by how near it lies to the most common trend."""
    loading_sd: float = TYPICAL_LOADING_SD

    def regression(self, half: int) -> Regression:
        """Return each feature's model: a level, a smooth trend for each group or lineage, covariates and the shift."""
        layout = Layout.of(replace(with_shift(self.cells, self.shifts[half]), donor=None), np.empty(0))
        design = np.column_stack([np.ones(len(layout.stratum)), self._trend_design(layout.rows)])
        precision = np.diag(np.where(np.arange(design.shape[1]), TREND_SD, LEVEL_SD) ** -2)
        return Regression(
            Frame(layout, self.family, design[:, :0], self.loading_sd), sparse.csr_array(design), precision
        )

    def refined(self, trends: Trends, by_cell: np.ndarray) -> GlobalLevel:
        """Take a Newton step for each half and cell, move by the most common trend, and shrink what is noise."""
        common, nearness = _most_common(trends)
        say = self.say.copy()
        say[trends.column] = nearness
        score, information, spread = by_cell[:, 0], by_cell[:, 1] + 1e-9, by_cell[:, 2] + 1e-9
        raw = self.shifts + score / information + self._trend_design(self.cells) @ common
        noise = spread / information**2
        weights, time = 1 / (noise + np.median(noise)), self.cells.time
        design = row_products(self.cells.membership, Spline.of(time)(time))
        smooth = _smoothed(design, np.average(raw, axis=0, weights=weights), weights.sum(axis=0))
        # The halves have only the truth in common.
        variance = max(np.average((raw - smooth).prod(axis=0), weights=weights.prod(axis=0)), 0)
        shifts = (smooth + (raw - smooth) * variance / (variance + noise))[::-1]
        return replace(self, shifts=shifts - shifts.mean(), say=say, loading_sd=_loading_sd(trends))

    def _trend_design(self, cells: Cells) -> np.ndarray:
        """Return each group's constant and shapes, but for the first constant."""
        time = self.cells.time
        return row_products(cells.membership, shapes(Spline.of(time), cells.time, time, N_SHAPES))[:, 1:]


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


def _most_common(trends: Trends) -> tuple[np.ndarray, np.ndarray]:
    """Return the mode of the trends by mean shift, and each feature's p-value of lying there."""
    centre, df = np.median(trends.trend, axis=0), trends.trend.shape[1]
    for _ in range(30):
        pull = times(trends.precision, trends.trend - centre)
        distance = inner(pull, trends.trend - centre)
        nearness = nearness_of(distance, df)
        centre = centre + np.linalg.solve(np.tensordot(nearness, trends.precision, 1), nearness @ pull)
    return centre, nearness


def _loading_sd(trends: Trends) -> float:
    """Return the root of the posterior mean of s²."""
    variance, information = _LOADING_SDS[:, None] ** 2, trends.loading_information
    fit = trends.loading_score**2 * variance / (1 + variance * information) - np.log1p(variance * information)
    return float(
        np.sqrt(softmax((fit.sum(axis=1) - np.log(_LOADING_SDS / TYPICAL_LOADING_SD) ** 2 / 0.3) / 2) @ _LOADING_SDS**2)
    )


def _smoothed(design: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = design.T * weights
    return design @ np.linalg.lstsq(weighted @ design, weighted @ values, rcond=1e-10)[0]
