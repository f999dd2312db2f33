"""What cells are compared by, as columns, beside null versions of the same columns that no region can follow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ..._stats.exchange import donor_means, shuffled_columns

N_COSINES = 4
CHANGE_SD = 0.12
"""The prior spread of the slowest cosine's amplitude, in methylation units. The k-th has 1 / k of it."""
DIFFERENCE_SD = 0.3
"""The prior spread of a difference between groups."""
N_STAGES = 5
"""A change along time is reported between the highest and the lowest of this many stages of equally many cells."""
MAX_LIKENESS = 0.7
"""A shuffle that is more like the real design than this, or like an earlier shuffle, is no further null."""
TRIES_PER_NULL = 10
MAX_REVERSALS = 4
MIN_WITHIN = 0.7
"""The share of the design's variance that lies within donors, from which they count as crossed with it."""


class Cells(NamedTuple):
    """What is known of the cells besides the contrast."""

    covariates: np.ndarray
    """(cells, columns), centred."""
    donor: np.ndarray
    """Numbers from 0, and all 0 without donors."""


class Contrast(NamedTuple):
    """Columns whose coefficients have a standard normal prior."""

    columns: np.ndarray
    """(cells, terms, designs). The first design is the real one."""
    spread: np.ndarray
    """The variance of each term over the cells, the same in every design."""
    stages: np.ndarray | None
    """(stages, terms): the real columns' means among the cells whose levels are compared. None for variable regions."""
    n_reversals: int = 0
    """The last designs are the real one reversed in some donors. Unlike shuffles, they keep the donors' own trends."""

    @property
    def n_shuffles(self) -> int:
        """The designs that follow the real one."""
        return self.columns.shape[2] - 1 - self.n_reversals


def time_basis(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return cosines of the rank of time, and each cell's stage."""
    rank, k = (rankdata(time) - 0.5) / len(time), np.arange(1, N_COSINES + 1)
    return np.cos(np.pi * np.outer(rank, k)) * CHANGE_SD / k, (rank * N_STAGES).astype(int)


def group_basis(member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the column of one group against the rest, and the two as stages."""
    return member[:, None] * DIFFERENCE_SD, member.astype(int)


def compare(
    basis: np.ndarray, stage: np.ndarray, cells: Cells, depth: np.ndarray, n_null: int, rng: np.random.Generator
) -> Contrast:
    """Return the part of `basis` that the covariates leave, with up to `n_null` shuffles and some reversals of it."""
    weight = depth / depth.sum()
    known = np.column_stack([np.ones(len(depth)), cells.covariates])
    solver = np.linalg.pinv(known * np.sqrt(weight)[:, None]) * np.sqrt(weight)

    def principal(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = columns - known @ (solver @ columns)
        spread, rotation = np.linalg.eigh(columns.T * weight @ columns)
        return columns @ rotation[:, ::-1], spread[::-1], rotation[:, ::-1]

    real, spread, rotation = principal(basis)
    kept = spread > 1e-6 * basis.var(axis=0).max()
    designs, spread = [real[:, kept]], spread[kept]
    pattern = principal(_thinned(basis, stage, cells.donor, depth, rng))[0][:, kept]

    def add_nulls(draw: Callable[[], np.ndarray], n: int) -> int:
        before = len(designs)
        for _ in range(TRIES_PER_NULL * n if kept.any() else 0):
            null, null_spread, _ = principal(draw())
            null *= np.sqrt(spread / np.maximum(null_spread, 1e-6 * spread))
            likeness = np.square(np.hstack(designs).T * weight @ null).reshape(len(designs), -1).sum(axis=1)
            if null_spread[0] > 1e-6 * spread[0] and likeness.max() < MAX_LIKENESS * np.square(spread).sum():
                designs.append(null)
            if len(designs) == before + n:
                break
        return len(designs) - before

    add_nulls(lambda: shuffled_columns(pattern, cells.donor, rng), n_null)
    within, n_donors = designs[0] - donor_means(designs[0], cells.donor)[cells.donor], cells.donor.max() + 1
    is_crossed = n_donors > 1 and (weight @ within**2).sum() > MIN_WITHIN * spread.sum()
    n_reversals = add_nulls(
        lambda: within * rng.choice([-1, 1], (n_donors, 1))[cells.donor], MAX_REVERSALS * is_crossed
    )
    stages = np.array([basis[stage == s].mean(axis=0) for s in np.unique(stage)]) @ rotation[:, kept]
    return Contrast(np.stack(designs, axis=2).astype(np.float32, order="C"), spread, stages, n_reversals)


def _thinned(
    basis: np.ndarray, stage: np.ndarray, donor: np.ndarray, depth: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Move cells out of the lesser of two groups, until as many average cells would have the group's calls.

    Few cells of a shallow group cover a window, and their mean is far from normal. Its shuffles must share that.
    """
    if len(np.unique(stage)) != 2:
        return basis
    member = stage == stage[0]
    member = member if 2 * depth[member].sum() < depth.sum() else ~member
    n_surplus = member.sum() - int(np.ceil(depth[member].sum() / depth.mean()))
    # A donor that lies in one group is shuffled as a whole, and must stay whole.
    movable = np.flatnonzero(member & np.isin(donor, donor[~member]))
    thinned = basis.copy()
    thinned[rng.permutation(movable)[: max(n_surplus, 0)]] = basis[~member][0]
    return thinned


def variability(n_cells: int, n_null: int, rng: np.random.Generator) -> Contrast:
    """Return the design that adds up the cells' excess agreement, and null designs that give each a random sign."""
    signs = np.column_stack([np.ones(n_cells), rng.choice([-1, 1], (n_cells, n_null))])
    return Contrast(signs[:, None, :].astype(np.float32, order="C"), np.ones(1), None)
