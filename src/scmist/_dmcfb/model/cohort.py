"""The samples as the model sees them: a design, the groups that it reports, and the contrasts that it tests."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import linalg, sparse


@dataclass(frozen=True)
class Cohort:
    """The samples, with those of a subject next to one another."""

    design: np.ndarray
    """(samples, terms): 1 for the baseline, then `n_tested` columns for the tested term, then the covariates."""
    n_tested: int
    points: np.ndarray
    """(groups, terms): each group's row of the design, at average covariates."""
    signs: np.ndarray
    """(contrasts, groups): each contrast's weights, which sum to 0. The largest is 1."""
    groups: np.ndarray
    """Each sample's group. For a continuous variable the groups are a low and a high value, and this is the nearer."""
    subjects: np.ndarray
    """Each sample's subject, ascending from 0. Independent samples are each their own."""
    weights: np.ndarray
    """What each sample counts for, at most 1. Its variances are divided by this."""
    against_rest: bool = False
    """Whether each contrast sets one group against the mean of those others that have reads."""

    @classmethod
    def of(
        cls, matrix: np.ndarray, points: np.ndarray, signs: np.ndarray, groups: np.ndarray, subjects: np.ndarray
    ) -> "Cohort":
        """Recode a design of full rank, given without its intercept, so that equal priors treat all groups alike.

        The tested coefficients become orthonormal contrasts of the groups, and the covariates orthogonal to them and
        to one another. So neither the choice of a reference nor a unit can change the fit.
        """
        centre = matrix.mean(axis=0)
        tested = linalg.orth(signs.T).T @ points
        others = linalg.null_space(tested)
        _, lengths, turn = np.linalg.svd((matrix - centre) @ others, full_matrices=False)
        others = others @ turn.T * np.sqrt(len(matrix)) / lengths
        own = np.linalg.pinv(tested)
        own -= others @ ((matrix - centre) @ others).T @ (matrix - centre) @ own / len(matrix)
        design, points = (
            np.column_stack([np.ones(len(rows)), (rows - centre) @ np.hstack([own, others])])
            for rows in (matrix, points)
        )
        return cls(design, len(tested), points, signs, groups, subjects, np.ones(len(groups)))

    @property
    def contrasts(self) -> np.ndarray:
        """(contrasts, terms)."""
        return self.signs @ self.points

    @property
    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The tested columns of the design, and all others."""
        tested = np.arange(1, 1 + self.n_tested)
        return self.design[:, tested], np.delete(self.design, tested, axis=1)

    @property
    def n_subjects(self) -> int:
        """The number of independent units."""
        return int(self.subjects[-1]) + 1

    @property
    def has_repeats(self) -> bool:
        """Whether some subject has several samples."""
        return self.n_subjects < len(self.subjects)

    @property
    def edges(self) -> np.ndarray:
        """Each subject's first sample, and then the number of samples."""
        return np.searchsorted(self.subjects, np.arange(self.n_subjects + 1))

    @cached_property
    def by_subject(self) -> sparse.csr_array:
        """(subjects, samples): the matrix that sums over each subject's samples."""
        return sparse.csr_array((np.ones(len(self.subjects)), (self.subjects, np.arange(len(self.subjects)))))

    @cached_property
    def leaning(self) -> np.ndarray:
        """The contrast that leans most on each subject."""
        # Rounded, so that ties fall the same way in every coding of the design.
        return (self.by_subject @ (self.contrasts @ np.linalg.pinv(self.design)).T ** 2).round(9).argmax(axis=1)

    def covered(self, total: np.ndarray) -> np.ndarray:
        """Return (sites, groups): whether the group has reads at the site."""
        return total @ np.eye(len(self.points))[self.groups] > 0

    def testable(self, total: np.ndarray) -> np.ndarray:
        """Return (sites, contrasts): whether every group of the contrast has reads, unless it has no samples at all."""
        if self.against_rest:
            covered = self.covered(total)
            return covered & (covered.sum(axis=1, keepdims=True) > 1)
        has_samples = np.isin(np.arange(len(self.points)), self.groups)
        return (~self.covered(total) & has_samples) @ np.abs(self.signs.T) == 0


def contrast_pairs(n_groups: int) -> np.ndarray:
    """Return one row for each contrast: a group, and the earlier group that it is compared with."""
    return np.array([(later, earlier) for earlier, later in combinations(range(n_groups), 2)])


def pair_signs(n_groups: int) -> np.ndarray:
    """Return those contrasts as (contrasts, groups)."""
    later, earlier = np.eye(n_groups)[contrast_pairs(n_groups).T]
    return later - earlier
