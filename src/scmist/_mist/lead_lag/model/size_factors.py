"""The genes from which a cell's size factor is summed: those that keep their proportions along pseudotime.

A sum over all genes would follow the genes that change, and give every other gene their timing.
"""

from __future__ import annotations

import numpy as np

from ...model.layout import Cells

N_POOLS = 10
"""Each group or lineage is cut into this many pools of cells along time."""
MIN_POOLED_COUNT = 5
"""A gene is judged if its pools hold this many counts on average."""
MIN_GENES = 50
STEADY_SHARE = 0.2
MAX_UNSTEADINESS, MAX_CORRECTION = 0.06, 0.25
"""Genes that all rise at about one time also keep their proportions, roughly. So a set counts as steady only if its
genes agree closely, or if it says much the same as all genes do. Both are coefficients of variation between pools."""
CAP_QUANTILE = 0.95
"""Genes above this quantile of expression are weighed down to it, so that none decides a size factor alone."""
N_ROUNDS = 8
TINY = 1e-9
"""Keeps a pool without counts from dividing by 0."""


def half_pools(cells: Cells) -> np.ndarray:
    """Return (cells, 2): each cell's pool, from 0, and its half of that. Cells at one time share a pool."""
    edges = np.quantile(cells.time, np.arange(1, N_POOLS) / N_POOLS)
    step = np.searchsorted(edges, cells.time, "left") + np.searchsorted(edges, cells.time, "right")
    pool = np.unique(cells.membership.argmax(axis=1) * 2 * N_POOLS + step, return_inverse=True)[1]
    return np.column_stack([pool, np.argsort(np.lexsort([cells.time, pool])) % 2])


def judged(halves: np.ndarray) -> np.ndarray:
    """Return which genes of (genes, pools, 2) counts have enough to be judged."""
    return halves.sum(axis=2).mean(axis=1) >= MIN_POOLED_COUNT


def gene_weights(halves: np.ndarray, n_cells: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return each gene's weight in a size factor, and whether steady genes were found. If not, all genes count.

    The search starts twice: from pools that were sequenced equally deeply, and from the course of the median gene.
    If both find steady genes, the first is taken.
    """
    rows, pooled = np.flatnonzero(judged(halves)), halves.sum(axis=2)
    totals = pooled.sum(axis=1)
    capped = np.minimum(1, np.quantile(totals[rows], CAP_QUANTILE) / np.maximum(totals, 1))
    starts = n_cells, np.median(pooled[rows] / totals[rows, None], axis=0)
    found = [rows[_steadiest(pooled[rows], capped[rows], start)] for start in starts]
    excess = [max(_unsteadiness(halves[own], capped[own]) - MAX_UNSTEADINESS**2, 0) for own in found]
    steady = found[np.argmin(excess)]
    correction = _variation(capped[steady] @ pooled[steady], capped @ pooled)
    if min(excess) > 0 and correction > MAX_CORRECTION**2:
        return capped, False
    return capped * np.isin(np.arange(len(pooled)), steady), True


def _steadiest(pooled: np.ndarray, weights: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Take the genes that best follow the pools' depth, and the depth from those, in turn (least trimmed squares)."""
    for _ in range(N_ROUNDS):
        steady = np.argsort(_variation(pooled, depth), kind="stable")[: round(STEADY_SHARE * len(pooled))]
        depth = weights[steady] @ pooled[steady]
    return steady


def _unsteadiness(halves: np.ndarray, weights: np.ndarray) -> float:
    """Return the genes' mean `_variation` without noise, which the two halves of a pool do not have in common."""
    one, other = (_departures(half, weights @ half) for half in np.moveaxis(halves, 2, 0))
    return float((one * other).sum(axis=1).mean())


def _variation(counts: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return the squared coefficient of variation of counts over depth."""
    return (_departures(counts, depth) ** 2).sum(axis=-1)


def _departures(counts: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return the Pearson residuals of the pools' shares of some counts, from their shares of the depth."""
    share, expected = ((x + TINY) / (x + TINY).sum(axis=-1, keepdims=True) for x in (counts, depth))
    return (share - expected) / np.sqrt(expected)
