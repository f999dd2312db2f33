"""Banded linear algebra for many matrices at once.

``band[k, j, i]`` is entry (k, k − j) of symmetric matrix i. Matrices come last, so that loops vectorise.
"""

import numpy as np

from ..._core.jit import inlined, kernel
from .basis import ORDER


@kernel
def factorise(band: np.ndarray) -> None:
    """Replace each matrix by its Cholesky factor, with the reciprocal on the diagonal."""
    size, _, n_matrices = band.shape
    for k in range(size):
        reach = min(k, ORDER - 1)
        for j in range(reach, -1, -1):
            entry = band[k, j]
            for m in range(j + 1, reach + 1):
                left, right = band[k, m], band[k - j, m - j]
                for i in range(n_matrices):
                    entry[i] -= left[i] * right[i]
            pivot = band[k - j, 0]
            for i in range(n_matrices):
                entry[i] = entry[i] * pivot[i] if j else 1 / np.sqrt(entry[i])


@kernel
def solve(factor: np.ndarray, x: np.ndarray) -> None:
    """Multiply each column of `x` by the inverse of its matrix, in place."""
    size, n_matrices = x.shape
    for k in range(size):
        for j in range(1, min(k + 1, ORDER)):
            for i in range(n_matrices):
                x[k, i] -= factor[k, j, i] * x[k - j, i]
        for i in range(n_matrices):
            x[k, i] *= factor[k, 0, i]
    for k in range(size - 1, -1, -1):
        for j in range(1, min(size - k, ORDER)):
            for i in range(n_matrices):
                x[k, i] -= factor[k + j, j, i] * x[k + j, i]
        for i in range(n_matrices):
            x[k, i] *= factor[k, 0, i]


@kernel
def lower_inverses(factor: np.ndarray, inverses: np.ndarray) -> None:
    """Fill in the lower triangles of (size, size, matrices) inverses by Takahashi's recursion.

    An entry follows from the three to its right.
    """
    size, _, n_matrices = factor.shape
    slopes = np.zeros((ORDER, n_matrices))
    for k in range(size - 1, -1, -1):
        for j in range(1, min(size - k, ORDER)):
            for i in range(n_matrices):
                slopes[j, i] = -factor[k + j, j, i] * factor[k, 0, i]
        # Past the last row the slopes are 0, and any entry that is known serves.
        a, b, c = min(k + 1, size - 1), min(k + 2, size - 1), min(k + 3, size - 1)
        for m in range(size - 1, k - 1, -1):
            for i in range(n_matrices):
                inverses[m, k, i] = (m == k) * factor[k, 0, i] ** 2
            for i in range(n_matrices if k < size - 1 else 0):
                inverses[m, k, i] += (
                    slopes[1, i] * inverses[max(m, a), min(m, a), i]
                    + slopes[2, i] * inverses[max(m, b), min(m, b), i]
                    + slopes[3, i] * inverses[max(m, c), min(m, c), i]
                )


def times_tridiagonal(band: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the product of `x` with a tridiagonal matrix, or each column's with its own."""
    product = band[:, 0] * x
    product[1:] += band[1:, 1] * x[:-1]
    product[:-1] += band[1:, 1] * x[1:]
    return product


@inlined
def marginal_precision(
    prior: np.ndarray, weight: float, sums: np.ndarray, half: np.ndarray, rows: np.ndarray, start: int
) -> None:
    """Write weight · Q − Q sums Q into the columns from `start`, for a tridiagonal Q.

    `sums` and the scratch space `half` have a border of zeros, and `prior` a last row of them.
    """
    size = len(rows)
    for k in range(size):
        below, middle, above = prior[k, 1], prior[k, 0], prior[k + 1, 1]
        for m in range(size):
            half[m + 1, k + 1] = -(below * sums[k, m + 1] + middle * sums[k + 1, m + 1] + above * sums[k + 2, m + 1])
        half[k + 1, k + 1] += weight
    for k in range(size):
        below, middle, above, row = prior[k, 1], prior[k, 0], prior[k + 1, 1], rows[k, start:]
        for m in range(size):
            row[m] = below * half[k, m + 1] + middle * half[k + 1, m + 1] + above * half[k + 2, m + 1]
