"""What cells are compared by, as columns, beside null versions of the same columns that no region can follow."""

from itertools import count
from typing import NamedTuple

import numpy as np

from ..._stats.exchange import distinct_designs, donor_means, reversal_signs, shuffled_columns
from ..._stats.ranks import midranks

N_COSINES = 4
CHANGE_SD = 0.12
"""The prior spread of the slowest cosine's amplitude, in methylation units. The k-th has 1 / k of it."""
DIFFERENCE_SD = 0.3
"""The prior spread of a difference between groups."""
N_STAGES = 5
"""A change along time is reported between the highest and the lowest of this many stages of equally many cells."""
N_NULL = 31
"""The null designs that let a lone region reach q < 0.05. With the real one, they fill the processor's vectors."""


class Cells(NamedTuple):
    """What is known of the cells besides the contrast."""

    covariates: np.ndarray
    """(cells, columns), centred."""
    donor: np.ndarray
    """Numbers from 0, and all 0 without donors."""

    def among(self, chosen: np.ndarray) -> "Cells":
        """Return some of the cells, in their order."""
        if len(chosen) == len(self.donor):
            return self
        covariates = self.covariates[chosen]
        return Cells(covariates - covariates.mean(axis=0), np.unique(self.donor[chosen], return_inverse=True)[1])


class Contrast(NamedTuple):
    """Regressors whose coefficients have a standard normal prior."""

    columns: np.ndarray
    """(cells, terms, designs). The first design is the real one."""
    spread: np.ndarray
    """The variance of each term over the cells, the same in every design."""
    stages: np.ndarray | None
    """The real columns in the first cell, as each stage's mean, and in the last cell. None for variable regions."""
    n_shuffles: int
    """The designs that follow the real one. Any others are the real one reversed in some donors."""

    @property
    def n_reversals(self) -> int:
        """The last designs. Unlike shuffles, they keep the donors' own trends."""
        return self.columns.shape[2] - 1 - self.n_shuffles

    def with_nulls(self, n_shuffles: int, n_reversals: int) -> "Contrast":
        """Keep only so many shuffles and reversals."""
        kept = np.r_[: 1 + n_shuffles, 1 + self.n_shuffles + np.arange(n_reversals)]
        return self._replace(columns=self.columns.take(kept, axis=2), n_shuffles=n_shuffles)


def time_basis(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return cosines of the rank of time, and each cell's stage."""
    rank, k = (midranks(time) - 0.5) / len(time), np.arange(1, N_COSINES + 1)
    return np.cos(np.pi * np.outer(rank, k)) * CHANGE_SD / k, (rank * N_STAGES).astype(int)


def group_basis(member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the column of one group against the rest, and the two as stages."""
    return member[:, None] * DIFFERENCE_SD, member.astype(int)


def compare(
    basis: np.ndarray, stage: np.ndarray, cells: Cells, depth: np.ndarray, n_null: int, rng: np.random.Generator
) -> Contrast:
    """Return the part of `basis` that the covariates leave, with up to `n_null` shuffles and any reversals of it."""
    weight = depth / depth.sum()
    known = np.column_stack([np.ones(len(depth)), cells.covariates])
    solver = np.linalg.pinv(known * np.sqrt(weight)[:, None]) * np.sqrt(weight)

    def principal(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = columns - known @ (solver @ columns)
        spread, rotation = np.linalg.eigh(columns.T * weight @ columns)
        return columns @ rotation[:, ::-1], spread[::-1], rotation[:, ::-1]

    real, spread, rotation = principal(basis)
    kept = spread > 1e-6 * basis.var(axis=0).max()
    real, spread, donor = real[:, kept], spread[kept], cells.donor
    first, last = basis[np.lexsort((-basis[:, 0], stage))[[0, -1]]]  # The first cosine falls with time.
    stages = np.array([first, *(basis[stage == s].mean(axis=0) for s in np.unique(stage)), last]) @ rotation[:, kept]
    if not kept.any():
        return Contrast(real[..., None], spread, stages, 0)

    def like_real(columns: np.ndarray) -> np.ndarray:
        null, own, _ = principal(columns)
        return null * np.sqrt(spread / np.maximum(own, 1e-6 * spread))

    shuffles = distinct_designs(real, (like_real(shuffled_columns(real, donor, rng)) for _ in count()), weight, n_null)
    reversals = []
    # Along time, a donor's own trend can pass for the design however little donors overlap.
    is_nested = basis.shape[1] == 1 and np.allclose(basis, donor_means(basis, donor)[donor])
    if donor.any() and not is_nested:
        share = np.bincount(donor, weight * real[:, 0] ** 2)
        draws = (like_real(real * signs[donor, None]) for signs in reversal_signs(share, N_NULL))
        reversals = distinct_designs(real, draws, weight, N_NULL)
        if not reversals:  # One donor holds nearly all of the design. The others must still bear it out.
            reversals = [like_real(np.where((donor == share.argmax())[:, None], real, -real))]
    return Contrast(np.stack([real, *shuffles, *reversals], axis=2, dtype=np.float32), spread, stages, len(shuffles))


def variability(n_cells: int, n_null: int, rng: np.random.Generator) -> Contrast:
    """Return the design that adds up the cells' excess agreement, and null designs that subtract a random half.

    With more of one sign, a null design would find the regions that truly vary.
    """
    halves = rng.permuted(np.resize([1, -1], (n_null, n_cells)), axis=1)
    signs = np.column_stack([np.ones(n_cells), halves.T])
    return Contrast(signs[:, None, :].astype(np.float32, order="C"), np.ones(1), None, n_null)
