"""How well each call agrees with the calls just before it in the same cell.

Calls of one read agree everywhere. Where cells differ, a cell's calls agree more than is usual at their distance.
"""

from typing import NamedTuple

import numpy as np

from ..._core.jit import inlined, kernel
from .residuals import Calls, Residuals

CORRELATION = 0.35
"""Between nearby calls of one cell. It only weighs the calls: every variance comes from the data."""
REACHES = np.array([1000, 300, 100, 30])
"""In base pairs. An earlier call's weight falls by a factor e over the first. The usual agreement of two calls, times
that weight, is a sum of exponentials of their distance with these reaches."""
N_REACHES, STEP = len(REACHES), 8
N_STEPS = 4 * REACHES[0] // STEP
FADING = np.vstack([np.exp(-np.arange(N_STEPS)[:, None] * STEP / REACHES), 0 * REACHES]).astype(np.float32)
"""The exponentials, for every `STEP` base pairs. The last row stands for all further distances."""

# What is remembered of a cell's calls: the faded sums of their variances at each reach, their number and residuals.
_COUNT, _RESIDUAL, _SIZE = range(N_REACHES, N_REACHES + 3)


class Agreement(NamedTuple):
    """The agreement in a stretch."""

    weight: np.ndarray
    """What each call adds to its cell's earlier ones, from 1 down."""
    excess: np.ndarray
    """Each call's agreement beyond the usual. A pair's is shared between its two ends."""
    site_variance: np.ndarray
    """The variance of each site's summed excess."""


@inlined
def _compare(
    memory: np.ndarray, cell: int, step: np.uint64, residual: np.float32, variance: np.float32, usual: np.ndarray
) -> tuple[float, float, float]:
    """Return a call's weight, its product with the residuals of the cell's earlier calls, and the usual product."""
    fading, one, expected = FADING[step, 0], np.float32(1), np.float32(0)
    count, residuals = fading * memory[cell, _COUNT], fading * memory[cell, _RESIDUAL]
    for k in range(N_REACHES):
        variances = FADING[step, k] * memory[cell, k]
        expected += usual[k] * variances
        memory[cell, k] = variances + variance
    memory[cell, _COUNT] = count + one
    memory[cell, _RESIDUAL] = residuals + residual
    weight = one / (one + np.float32(CORRELATION) * count)
    return weight, weight * weight * residual * residuals, weight * weight * variance * expected


@inlined
def _step(distance: int) -> np.uint64:
    return min(np.uint64(distance) // np.uint64(STEP), np.uint64(N_STEPS))


@kernel
def usual_equations(calls: Calls, residuals: Residuals, n_cells: int) -> np.ndarray:
    """Return the weighted normal equations for the usual agreement at each reach, with their right side last."""
    equations, memory = np.zeros((N_REACHES, N_REACHES + 1)), np.zeros((n_cells, _SIZE), np.float32)
    last_position, none = np.zeros(n_cells, np.int64), np.zeros(N_REACHES, np.float32)
    for site, position in enumerate(calls.position):
        for i in range(np.uint64(calls.pointers[site]), np.uint64(calls.pointers[site + 1])):
            cell, variance = calls.cell[i], residuals.variance[i]
            step, last_position[cell] = _step(position - last_position[cell]), position
            weight, product, _ = _compare(memory, cell, step, residuals.value[i], variance, none)
            for k in range(N_REACHES):
                share = (memory[cell, k] - variance) / (memory[cell, 0] - variance + 1e-9)
                equations[k, N_REACHES] += share * product
                for j in range(N_REACHES):
                    equations[k, j] += share * weight * weight * variance * (memory[cell, j] - variance)
    return equations


@kernel
def agreement_of(calls: Calls, residuals: Residuals, usual: np.ndarray, n_cells: int) -> Agreement:
    """Compare every call with its cell's earlier ones. `usual` is the genome's agreement at each reach."""
    weights, excess = np.empty_like(calls.level), np.zeros_like(calls.level)
    site_variance, memory = np.zeros(len(calls.position)), np.zeros((n_cells, _SIZE), np.float32)
    last_position, last_call = np.zeros(n_cells, np.int64), np.zeros(n_cells, np.uint32)
    for site, position in enumerate(calls.position):
        squares = np.float32(0)
        for i in range(np.uint64(calls.pointers[site]), np.uint64(calls.pointers[site + 1])):
            cell = calls.cell[i]
            step = _step(position - last_position[cell])
            weights[i], product, expected = _compare(
                memory, cell, step, residuals.value[i], residuals.variance[i], usual
            )
            surplus = product - expected
            excess[i] = np.float32(0.5) * surplus
            excess[last_call[cell]] += np.float32(0.5) * surplus
            squares += surplus * surplus
            last_position[cell], last_call[cell] = position, i
        site_variance[site] = squares
    return Agreement(weights, excess, site_variance)


@kernel
def agreement_within(
    calls: Calls,
    residuals: Residuals,
    usual: np.ndarray,
    spans: np.ndarray,
    pointers: np.ndarray,
    cells: np.ndarray,
    fitted: np.ndarray,
    n_cells: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the observed and the usual agreement of each cell in each window, from pairs that lie wholly inside.

    `pointers` and `cells` list the cells of each window, and `fitted` is taken off the residuals of each.
    """
    observed, expected = np.zeros(len(cells)), np.zeros(len(cells))
    memory = np.zeros((n_cells, _SIZE), np.float32)
    last_position, entry = np.zeros(n_cells, np.int64), np.zeros(n_cells, np.int64)
    for window in range(len(spans)):
        for j in range(pointers[window], pointers[window + 1]):
            entry[cells[j]], last_position[cells[j]] = j, 0
            memory[cells[j]] = 0
        for site in range(spans[window, 0], spans[window, 1]):
            for i in range(calls.pointers[site], calls.pointers[site + 1]):
                cell = calls.cell[i]
                step = _step(calls.position[site] - last_position[cell])
                residual = np.float32(residuals.value[i] - fitted[entry[cell]])
                _, product, usual_product = _compare(memory, cell, step, residual, residuals.variance[i], usual)
                observed[entry[cell]] += product
                expected[entry[cell]] += usual_product
                last_position[cell] = calls.position[site]
    return observed, expected
