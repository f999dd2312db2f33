"""Eliminate the subjects' curves from a Newton step, one subject at a time.

In the notation of `closed_form`, a subject's curve has the precision S = prior + Σ M_i and the gradient g, and is tied
to the shared curves by T = Σ x_i' ⊗ M_i. With S = LL', Gaussian elimination turns the rows [S, T, g] into
[L', L⁻¹T, L⁻¹g], which is all that the shared curves' step and then the subject's own need.
"""

import numpy as np

from ..._core.jit import inlined, kernel
from .banded import marginal_precision
from .cohort import Cohort


class EliminatedSubjects:
    """The eliminated rows of every subject in some blocks."""

    def __init__(
        self, inverses: np.ndarray, sample: np.ndarray, subject: np.ndarray, gradient: np.ndarray, cohort: Cohort
    ) -> None:
        """Take the lower triangles of A_i⁻¹, each block's two priors, and g as (blocks, size, subjects)."""
        n_blocks, size, n_subjects = gradient.shape
        self.size = size
        self.rows = np.empty((n_blocks, n_subjects, size, (1 + cohort.design.shape[1]) * size + 1))
        self.rows[..., -1] = gradient.swapaxes(1, 2)
        work = np.zeros((2, size + 2, size + 2))
        design = cohort.design * cohort.weights[:, None]
        _eliminate(inverses, sample, subject, design, cohort.edges, work, self.rows)

    def reduce(self, precision: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shared curves' precision less Σ T'S⁻¹T, and their gradient less Σ T'S⁻¹g."""
        ties = self.rows.reshape(len(self.rows), -1, self.rows.shape[-1])[..., self.size :]
        products = ties.swapaxes(1, 2) @ ties
        return precision - products[:, :-1, :-1], gradient - products[:, :-1, -1:]

    def steps(self, shared: np.ndarray) -> np.ndarray:
        """Return S⁻¹(g − T Δβ) as (blocks, size, subjects), given the shared curves' steps."""
        rows, size = self.rows, self.size
        steps = rows[..., -1] - (rows[..., size:-1] @ shared[:, None, :, None])[..., 0]
        for k in range(size - 1, -1, -1):
            steps[..., k] /= rows[..., k, k]
            steps[..., :k] -= rows[..., :k, k] * steps[..., k, None]
        return steps.swapaxes(1, 2)


@kernel
def _eliminate(
    inverses: np.ndarray,
    sample: np.ndarray,
    subject: np.ndarray,
    design: np.ndarray,
    edges: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    n_blocks, n_subjects, size, _ = out.shape
    for b in range(n_blocks):
        for s in range(n_subjects):
            rows = out[b, s]
            for term in range(design.shape[1]):
                weight = _sum_inverses(inverses, b, design, term, edges[s], edges[s + 1], work[0])
                marginal_precision(sample[b], weight, work[0], work[1], rows, (1 + term) * size)
            for k in range(size):
                # The baseline's column holds the samples' weights, so its part of T is Σ M_i.
                for m in range(size):
                    rows[k, m] = rows[k, size + m]
                rows[k, k] += subject[b, k, 0]
                if k + 1 < size:
                    rows[k, k + 1] += subject[b, k + 1, 1]
            _triangulate(rows)


@inlined
def _sum_inverses(
    inverses: np.ndarray, block: int, design: np.ndarray, term: int, first: int, stop: int, sums: np.ndarray
) -> float:
    """Put Σ x_i A_i⁻¹ inside the border of `sums`, and return Σ x_i."""
    weight = 0.0
    for i in range(first, stop):
        x = design[i, term]
        weight += x
        for k in range(len(inverses)):
            for m in range(k + 1):
                value = x * inverses[k, m, block, i] + (sums[k + 1, m + 1] if i > first else 0.0)
                sums[k + 1, m + 1] = sums[m + 1, k + 1] = value
    return weight


@inlined
def _triangulate(rows: np.ndarray) -> None:
    """Multiply the rows by L⁻¹, where the upper triangle of their first columns holds LL'. The lower one is unused."""
    size, width = rows.shape
    for k in range(size):
        row = rows[k]
        for m in range(k):
            slope, earlier = rows[m, k], rows[m]
            for j in range(width):
                row[j] -= slope * earlier[j]
        scale = 1 / np.sqrt(row[k])
        for j in range(width):
            row[j] *= scale
