"""The leading eigenvectors of the residuals, and how many of them stand above the noise.

With features and cells scaled to equal variance, noise has Marchenko and Pastur's spectrum however uneven the depth is
(Landa, Zhang and Kluger 2022). Eigenvalues are tested against its edge in turn, each beside the noise that the earlier
ones leave (Kritchman and Nadler 2008).
"""

from typing import NamedTuple

import numpy as np

from .residuals import Residuals, Sweep

KRYLOV_DEPTH = 7
EXTRA_VECTORS = 10
TRACY_WIDOM = 2.02
"""The 99% point of the largest eigenvalue of noise."""


class Spectrum(NamedTuple):
    """(cells, components) orthonormal vectors, of which the first `n_signal` stand above the noise."""

    vectors: np.ndarray
    n_signal: int


def spectrum(sweep: Sweep, shape: tuple[int, int], n_fitted: int, k: int, rng: np.random.Generator) -> Spectrum:
    """Find the top k vectors by block Krylov iteration. Each feature has lost `n_fitted` degrees of freedom."""
    n_cells = shape[0]
    squares = sum(sweep(_squares), np.zeros(n_cells))
    is_seen = squares > 1e-9 * squares.max()
    scale = np.divide(1, np.sqrt(squares), out=np.zeros(n_cells), where=is_seen)[:, None]
    basis, images = np.empty((n_cells, 0)), np.empty((n_cells, 0))
    fresh = rng.standard_normal((n_cells, k + EXTRA_VECTORS))
    for _ in range(KRYLOV_DEPTH):
        for _ in range(2):  # Rounding leaves some of the basis after once.
            fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0][:, : n_cells - basis.shape[1]]
        if fresh.size == 0:
            break
        basis = np.hstack([basis, fresh])
        fresh = scale * sum(sweep(_multiply, (scale * fresh).astype(np.float32)), np.zeros_like(fresh))
        images = np.hstack([images, fresh])
    values, turn = np.linalg.eigh(basis.T @ images)
    values, n_seen = values[: -k - 1 : -1], int(is_seen.sum())
    return Spectrum(basis @ turn[:, : -k - 1 : -1], _n_signal(values, n_seen, n_seen - n_fitted, shape[1]))


def _n_signal(values: np.ndarray, trace: float, n_rows: int, n_columns: int) -> int:
    for k, value in enumerate(values):
        rows, columns = np.sqrt(max(n_rows - k, 1)), np.sqrt(max(n_columns - k, 1))
        edge = (rows + columns) ** 2 + TRACY_WIDOM * (rows + columns) * np.cbrt(1 / rows + 1 / columns)
        if value <= max(edge * (trace - values[:k].sum()) / (rows * columns) ** 2, 1e-6 * values[0]):
            return k
    return len(values)


def _scale(block: Residuals) -> np.ndarray:
    return 1 / (block.weights.sum(axis=1) + np.float32(1e-6))


def _squares(block: Residuals) -> np.ndarray:
    return _scale(block) @ np.square(block.weighted)


def _multiply(block: Residuals, vectors: np.ndarray) -> np.ndarray:
    return block.weighted.T @ (_scale(block)[:, None] * (block.weighted @ vectors))
