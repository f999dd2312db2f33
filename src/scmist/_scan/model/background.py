"""What holds throughout the genome: each cell's level, and the usual agreement of a cell's calls."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._stats.global_level import fit_shifts
from .agreement import Agreement, agreement_of, usual_equations
from .residuals import VARIANCE_FLOOR, Calls, Residuals, residuals_of, site_sums, window_sums
from .wave import with_common_wave

SHIFT_SD = 1.0
"""The prior spread of the cells' levels, in logits. It matters for cells of a few dozen calls."""
TOLERANCE = 0.03
"""The root mean square step, in logits, at which the levels have converged. The next would be several times smaller."""
VARIABLE_REACH = 16
VARIABLE_Z = 2.0
"""A site is variable if agreement within `VARIABLE_REACH` sites of it is this many standard errors above the usual."""


class Background(NamedTuple):
    """The genome-wide part of the model."""

    shift: np.ndarray
    """Each cell's level, in logits from that of the average call."""
    usual: np.ndarray
    """The agreement at each reach."""
    depth: np.ndarray
    """Each cell's calls in the sample."""
    converged: bool


def fit_background(sample: Sequence[Calls], basis: np.ndarray, *, adjust_global: bool) -> Background:
    """Fit the background to some stretches of the genome. `basis` is (cells, terms): what the cells are compared by."""
    n_cells = len(basis)
    depth = sum((np.bincount(calls.cell, minlength=n_cells) for calls in sample), np.zeros(n_cells))
    shift, converged = np.zeros(n_cells), True
    if adjust_global:
        residuals = [residuals_of(calls, shift) for calls in sample]
        usual = _usual(sample, residuals, n_cells)
        agreements = [agreement_of(*each, usual, n_cells) for each in zip(sample, residuals, strict=True)]
        weights = [each.weight for each in agreements]
        # A level from a few long reads takes up their noise, so sites that are left out of it seem to vary the more.
        steady = list(map(_steady_weights, sample, agreements)) if basis.size else weights
        shift, converged = _fit_shifts(sample, steady, depth)
        shift = with_common_wave(shift, sample, weights, basis, depth)
    return Background(
        shift, _usual(sample, (residuals_of(calls, shift) for calls in sample), n_cells), depth, converged
    )


def _usual(sample: Sequence[Calls], residuals: Iterable[Residuals], n_cells: int) -> np.ndarray:
    equations = np.sum([usual_equations(*each, n_cells) for each in zip(sample, residuals, strict=True)], axis=0)
    return np.linalg.lstsq(equations[:, :-1], equations[:, -1], rcond=1e-6)[0].astype(np.float32)


def _steady_weights(calls: Calls, agreement: Agreement) -> np.ndarray:
    """Weigh the calls, leaving out variable sites: one donor's own changes must not pass for a cell's level."""
    excess = window_sums(site_sums(calls.pointers, agreement.excess), VARIABLE_REACH)
    steady = excess <= VARIABLE_Z * np.sqrt(window_sums(agreement.site_variance, VARIABLE_REACH).clip(0))
    return agreement.weight * np.repeat(steady, np.diff(calls.pointers))


def _fit_shifts(sample: Sequence[Calls], weights: list[np.ndarray], depth: np.ndarray) -> tuple[np.ndarray, bool]:
    """Fit the cells' levels, with the sites fitted anew before each step."""

    def evaluate(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros((2, len(depth)))
        for calls, weight in zip(sample, weights, strict=True):
            value, variance = residuals_of(calls, shifts[:, 0])
            sums += [np.bincount(calls.cell, weight * x, len(depth)) for x in (value, variance - VARIANCE_FLOOR / 2)]
        return sums[0, :, None], sums[1, :, None, None]

    shifts, converged = fit_shifts(evaluate, np.eye(1) / SHIFT_SD**2, depth, TOLERANCE)
    return shifts[:, 0], converged
