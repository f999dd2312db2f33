"""Sum the calls of windows by cell, and the cells into the moments of a weighted regression."""

from typing import NamedTuple

import numpy as np

from ..._core.jit import inlined, kernel
from ..._stats.dispersion import level_variance
from .agreement import CORRELATION
from .residuals import Calls, Residuals

PRIOR_PAIRS = 8.0
"""The weight of the typical `CORRELATION` in a window's own, in squared residuals: that of about a hundred pairs."""

_COUNT, _RESIDUAL, _SQUARE, _VARIANCE = range(4)


class Windows(NamedTuple):
    """One entry for each cell that covers each window."""

    pointers: np.ndarray
    """The first entry of each window, and then the number of entries."""
    cell: np.ndarray
    residual: np.ndarray
    """The mean over the cell's calls."""
    precision: np.ndarray
    """Of that mean, but for a factor that the window's cells share."""
    level: np.ndarray
    """For each window, the mean of its calls."""
    variance: np.ndarray
    """For each window, the mean variance of its calls."""


class Regressors(NamedTuple):
    """The columns of each window's regression."""

    nuisance: np.ndarray
    """(cells, columns), the same for all windows."""
    terms: np.ndarray
    """(designs, cells, terms)."""
    design: np.ndarray
    """Of each window."""


def window_of(windows: Windows) -> np.ndarray:
    """Return the window of each entry."""
    return np.repeat(np.arange(len(windows.level)), np.diff(windows.pointers))


def by_window(windows: Windows, values: np.ndarray) -> np.ndarray:
    """Add up the entries of each window."""
    return np.add.reduceat(values, windows.pointers[:-1]).astype(np.float64)


@kernel
def sum_by_cell(calls: Calls, residuals: Residuals, spans: np.ndarray, cell_weight: np.ndarray) -> Windows:
    """Return the cells of each window."""
    room, n_cells = 0, len(cell_weight)
    for window in range(len(spans)):
        room += min(calls.pointers[spans[window, 1]] - calls.pointers[spans[window, 0]], n_cells)
    pointers, cells = np.zeros(len(spans) + 1, np.int64), np.empty(room + 1, np.uint32)
    residual, precision = np.empty(room, np.float32), np.empty(room, np.float32)
    level, variance, sums = np.zeros(len(spans)), np.zeros(len(spans)), np.zeros((n_cells, 4), np.float32)
    n, one = np.uint64(0), np.float32(1)
    for window in range(len(spans)):
        first, stop = np.uint64(calls.pointers[spans[window, 0]]), np.uint64(calls.pointers[spans[window, 1]])
        levels = variances = 0.0
        for i in range(first, stop):
            cell, value = calls.cell[i], residuals.value[i]
            cells[n] = cell
            n += np.uint64(sums[cell, _COUNT] == 0)
            sums[cell, _COUNT] += one
            sums[cell, _RESIDUAL] += value
            sums[cell, _SQUARE] += value * value
            sums[cell, _VARIANCE] += residuals.variance[i]
            levels += calls.level[i]
            variances += residuals.variance[i]
        correlation = _correlation(sums, cells, np.uint64(pointers[window]), n)
        for j in range(np.uint64(pointers[window]), n):
            cell = cells[j]
            count = sums[cell, _COUNT]
            residual[j] = sums[cell, _RESIDUAL] / count
            spread = sums[cell, _VARIANCE] / count * level_variance(one / count, correlation)
            precision[j] = cell_weight[cell] / spread
            sums[cell, _COUNT] = sums[cell, _RESIDUAL] = sums[cell, _SQUARE] = sums[cell, _VARIANCE] = 0
        pointers[window + 1], level[window], variance[window] = n, levels / (stop - first), variances / (stop - first)
    return Windows(pointers, cells[:n], residual[:n], precision[:n], level, variance)


@inlined
def _correlation(sums: np.ndarray, cells: np.ndarray, first: np.uint64, stop: np.uint64) -> np.float32:
    """Return the correlation of two calls of one cell in a window. It sets how much more a deep cell says."""
    products, squares = np.float32(PRIOR_PAIRS * CORRELATION), np.float32(PRIOR_PAIRS)
    for j in range(first, stop):
        share, own = np.float32(1) / sums[cells[j], _COUNT], sums[cells[j], _SQUARE]
        products += share * (sums[cells[j], _RESIDUAL] ** 2 - own)
        squares += own - share * own
    return max(products / squares, np.float32(0))


@inlined
def _gather(windows: Windows, columns: Regressors, window: int, rows: np.ndarray) -> np.uint64:
    """Fill `rows` with a window's nuisance columns, terms and residuals, and return the number of its cells."""
    first, design = np.uint64(windows.pointers[window]), np.uint64(columns.design[window])
    n, n_nuisance = np.uint64(windows.pointers[window + 1]) - first, columns.nuisance.shape[1]
    for a in range(n_nuisance):
        for j in range(n):
            rows[a, j] = columns.nuisance[windows.cell[first + j], a]
    for k in range(columns.terms.shape[2]):
        for j in range(n):
            rows[n_nuisance + k, j] = columns.terms[design, windows.cell[first + j], k]
    for j in range(n):
        rows[len(rows) - 1, j] = windows.residual[first + j]
    return n


@kernel
def moments(windows: Windows, columns: Regressors, donor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's weighted products of the columns, with the residual last, and the columns' sums by donor."""
    n_windows, width = len(columns.design), columns.nuisance.shape[1] + columns.terms.shape[2] + 1
    n_donors = donor.max() + 1 if donor.any() else 0
    products, by_donor = np.zeros((n_windows, width, width)), np.zeros((n_windows, n_donors, width))
    rows = np.empty((width, len(donor)), np.float32)
    for window in range(n_windows):
        first, n = np.uint64(windows.pointers[window]), _gather(windows, columns, window, rows)
        for a in range(width):
            for b in range(a + 1):
                product = 0.0
                for j in range(n):
                    product += np.float64(windows.precision[first + j]) * rows[a, j] * rows[b, j]
                products[window, a, b] = products[window, b, a] = product
        for j in range(n if n_donors else np.uint64(0)):
            own, weight = donor[windows.cell[first + j]], np.float64(windows.precision[first + j])
            for a in range(width):
                by_donor[window, own, a] += weight * rows[a, j]
    return products, by_donor


@kernel
def misfits(
    windows: Windows, columns: Regressors, coefficients: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's residual from its regression, and what the terms add to its fit, from their `centres`."""
    misfit, effect = windows.residual.copy(), np.zeros_like(windows.residual)
    width, n_nuisance = coefficients.shape[1], columns.nuisance.shape[1]
    rows = np.empty((width + 1, len(columns.nuisance)), np.float32)
    for window in range(len(columns.design)):
        first, n = np.uint64(windows.pointers[window]), _gather(windows, columns, window, rows)
        for a in range(width):
            coefficient = np.float32(coefficients[window, a])
            for j in range(n):
                misfit[first + j] -= coefficient * rows[a, j]
        for a in range(n_nuisance, width):
            coefficient, centre = np.float32(coefficients[window, a]), np.float32(centres[window, a])
            for j in range(n):
                effect[first + j] += coefficient * (rows[a, j] - centre)
    return misfit, effect
