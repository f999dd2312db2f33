"""What is left of each feature or gene in each cell, beyond what is known of the cell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._core.jit import helper, kernel
from ..._stats.dispersion import level_variance

RIDGE = 0.5
"""In cells. It keeps the fit of a feature that few cells observe from using up all of them."""
LEAST_SPREAD = 0.1
"""Wherever a fit says that nothing varies, a cell is still taken to have this share of the mean variance."""


class Values(NamedTuple):
    """Each is (features, cells). A weight of 0 means not observed."""

    value: np.ndarray
    weight: np.ndarray
    are_levels: bool


def of_counts(methylated: np.ndarray, total: np.ndarray) -> Values:
    """Return levels, with weights from each feature's correlation between calls, estimated by moments."""
    calls = np.maximum(total, 1)
    level, seen = methylated / calls, total > 0
    mean = level.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
    # Two calls of a cell differ with the chance 2 p (1 − p) (1 − ρ).
    differing = (methylated * (1 - level) / np.maximum(calls - 1, 1)).sum(axis=1)
    rho = (1 - differing / ((total > 1).sum(axis=1) * mean * (1 - mean) + 1e-9)).clip(0.05, 1)
    return Values(level, seen / level_variance(1 / calls, rho[:, None]), True)


def of_levels(levels: np.ndarray) -> Values:
    """Return levels that come without counts."""
    return Values(np.nan_to_num(levels), 1.0 * ~np.isnan(levels), True)


def of_expression(counts: np.ndarray, sizes: np.ndarray) -> Values:
    """Return the shifted logarithm of counts for a cell of average size. Small cells are noisier, and weigh less."""
    return Values(np.log1p(counts / np.where(sizes > 0, sizes, 1)), 2 * sizes / (1 + sizes), False)


class Residuals(NamedTuple):
    """Each is (features, cells), and 0 where nothing was observed."""

    weighted: np.ndarray
    """The residual times its weight."""
    weight: np.ndarray
    variance: np.ndarray
    """What the fitted mean predicts for the square of `weighted`."""
    df: np.ndarray
    """(features,): the share of each one's cells that the fit has left free."""


@dataclass(frozen=True)
class Known:
    """What cells are adjusted for: a level in each of their `strata`, and a slope on each of the `columns`."""

    strata: np.ndarray
    columns: np.ndarray

    def with_columns(self, more: np.ndarray) -> Known:
        """Add (cells, any) columns. All are made orthogonal with unit variance, and those that add nothing go."""
        columns = np.column_stack([self.columns, more])
        members = sparse.csr_array((np.ones(len(columns)), (self.strata, np.arange(len(columns)))))
        scale = np.abs(columns).max(axis=0, initial=0) + 1e-300
        columns = (columns - (members @ columns / members.sum(axis=1)[:, None])[self.strata]) / scale
        vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
        return Known(self.strata, np.ascontiguousarray(vectors[:, lengths > 1e-6] * np.sqrt(len(columns))))

    def residuals(self, values: Values) -> Residuals:
        """Fit each feature by weighted least squares, in the cells that observe it."""
        value, weight = (np.array(x, dtype=np.float64, order="C") for x in values[:2])
        n_seen = np.maximum(np.count_nonzero(weight, axis=1), 1)[:, None]
        weight /= weight.sum(axis=1, keepdims=True) / n_seen + 1e-300
        # BLAS takes no matrix without columns.
        columns = self.columns if self.columns.size else np.zeros((len(self.strata), 1))
        residual, used = _regress(value, weight, self.strata, columns)
        df = np.maximum(1 - used / n_seen[:, 0], 0)

        fitted = value - residual
        spread = weight * (fitted * (1 - fitted) if values.are_levels else np.minimum(fitted, 1)).clip(0)
        spread += weight * (LEAST_SPREAD * spread.sum(axis=1, keepdims=True) / n_seen + 1e-12)
        residual *= weight
        spread *= (np.einsum("fc,fc->f", residual, residual) / (spread.sum(axis=1) + 1e-300))[:, None]
        return Residuals(residual.astype(np.float32), weight.astype(np.float32), spread.astype(np.float32), df)


@kernel
def _regress(
    value: np.ndarray, weight: np.ndarray, strata: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the residuals, and the degrees of freedom that each fit used.

    Strata are taken out as means (Frisch, Waugh and Lovell), so that hundreds of donors cost no more than one.
    """
    residual, used = np.zeros_like(value), np.zeros(len(value))
    n_strata, n_columns = strata.max() + 1, columns.shape[1]
    seen, centred, solver = np.empty(0, np.int64), np.empty((0, n_columns)), np.empty((n_columns, n_columns))
    mass, n_used = np.zeros(n_strata), 0.0
    for f in range(len(value)):
        # Genes all have the same weights, and so share most of the work.
        if f == 0 or not _are_equal(weight[f], weight[f - 1]):
            seen = np.flatnonzero(weight[f])
            mass, centred = _within_strata(columns, seen, weight[f], strata, n_strata)
            gram = np.dot(centred.T, centred) if len(seen) else np.zeros((n_columns, n_columns))
            for k in range(n_columns):
                gram[k, k] += RIDGE
            solver[:] = np.linalg.inv(gram)
            n_used = np.count_nonzero(mass) + n_columns
            for k in range(n_columns):
                n_used -= RIDGE * solver[k, k]
        used[f] = n_used
        if len(seen) == 0:
            continue
        sums, own = np.zeros(n_strata), np.empty(len(seen))
        for c in seen:
            sums[strata[c]] += weight[f, c] * value[f, c]
        for i, c in enumerate(seen):
            own[i] = np.sqrt(weight[f, c]) * (value[f, c] - sums[strata[c]] / mass[strata[c]])
        fitted = np.dot(centred, np.dot(solver, np.dot(own, centred)))
        for i, c in enumerate(seen):
            left = (own[i] - fitted[i]) / np.sqrt(weight[f, c])
            residual[f, c] = left if abs(left) > 1e-9 else 0.0
    return residual, used


@helper
def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    n_differing = 0
    for i in range(len(one)):
        n_differing += one[i] != other[i]
    return n_differing == 0


@helper
def _within_strata(
    columns: np.ndarray, seen: np.ndarray, weight: np.ndarray, strata: np.ndarray, n_strata: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each stratum's weight, and the `seen` cells' rows less their stratum's mean, times root weights."""
    n_columns = columns.shape[1]
    mass, sums, centred = np.zeros(n_strata), np.zeros((n_strata, n_columns)), np.empty((len(seen), n_columns))
    for c in seen:
        stratum, own = strata[c], weight[c]
        mass[stratum] += own
        for k in range(n_columns):
            sums[stratum, k] += own * columns[c, k]
    for i, c in enumerate(seen):
        stratum, root = strata[c], np.sqrt(weight[c])
        share = 1 / mass[stratum]
        for k in range(n_columns):
            centred[i, k] = root * (columns[c, k] - share * sums[stratum, k])
    return mass, centred
