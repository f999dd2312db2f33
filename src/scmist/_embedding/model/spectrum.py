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
N_SCALING_STEPS = 4
LARGE_SHARE = 0.02
"""A component that holds less of the variance leaves the noise nearly as equal as it was."""
LEAST_NOISE = 1e-3
"""As a share of a feature's whole variance. It keeps one that does not vary from being scaled up."""
TRACY_WIDOM = 2.02
"""The 99% point of the largest eigenvalue of noise."""


class Spectrum(NamedTuple):
    """(cells, components) orthonormal vectors, of which the first `n_signal` stand above the noise."""

    vectors: np.ndarray
    n_signal: int


def spectrum(sweep: Sweep, shape: tuple[int, int], design: np.ndarray, k: int, rng: np.random.Generator) -> Spectrum:
    """Find the top k vectors. Each feature has been regressed on the `design`.

    It is the noise that must be equal, so where components hold much of the variance, the scales are found again from
    what they leave. A cell's residuals are smaller than its noise by its leverage.
    """
    cell_scale, large = np.ones(shape[0], np.float32), np.empty((shape[0], 0), np.float32)
    for n_steps in (1, N_SCALING_STEPS):
        for _ in range(n_steps):
            feature_scale, *by_cell = zip(*sweep(_variances, cell_scale, large), strict=True)
            left, whole = (np.sum(each, axis=0, dtype=np.float64) for each in by_cell)
            weighted = design * (np.sqrt(left) / np.where(cell_scale > 0, cell_scale, np.inf))[:, None]
            free = np.maximum(1 - np.square(np.linalg.qr(weighted)[0]).sum(axis=1), LEAST_NOISE)
            factor = np.divide(np.sqrt(free), np.sqrt(left), out=np.zeros(shape[0]), where=left > 1e-9 * left.max())
            cell_scale, trace = (cell_scale * factor).astype(np.float32), whole @ factor**2
            large = np.linalg.qr(factor[:, None] * large)[0].astype(np.float32)
        values, vectors = _leading(sweep, np.concatenate(feature_scale), cell_scale, k, rng)
        n_signal = _n_signal(values, trace, int(np.count_nonzero(factor)) - design.shape[1], shape[1])
        large = vectors[:, :n_signal][:, values[:n_signal] > LARGE_SHARE * trace].astype(np.float32)
        if large.size == 0:
            break
    return Spectrum(vectors, n_signal)


def _variances(block: Residuals, cell_scale: np.ndarray, large: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return 1 / each feature's variance beyond the `large` components, and each cell's, beyond them and in all."""
    whole = block.weighted * cell_scale
    left, whole = np.square(whole - whole @ large @ large.T), np.square(whole)
    variance = left.sum(axis=1) + LEAST_NOISE * (block.weights @ cell_scale**2)
    scale = np.divide(1, variance, out=np.zeros_like(variance), where=variance > 1e-20)
    return scale, scale @ left, scale @ whole


def _leading(
    sweep: Sweep, feature_scale: np.ndarray, cell_scale: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the top k eigenvalues and vectors of the cells' matrix of products, by block Krylov iteration."""
    n_cells, scale = len(cell_scale), cell_scale[:, None]
    basis, images = np.empty((n_cells, 0)), np.empty((n_cells, 0))
    fresh = rng.standard_normal((n_cells, k + EXTRA_VECTORS))
    for _ in range(KRYLOV_DEPTH):
        for _ in range(2):  # Rounding leaves some of the basis after once.
            fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0][:, : n_cells - basis.shape[1]]
        if fresh.size == 0:
            break
        basis = np.hstack([basis, fresh])
        fresh = scale * sweep.total(_multiply, feature_scale, (scale * fresh).astype(np.float32)).astype(float)
        images = np.hstack([images, fresh])
    values, turn = np.linalg.eigh(basis.T @ images)
    return values[: -k - 1 : -1], basis @ turn[:, : -k - 1 : -1]


def _multiply(block: Residuals, feature_scale: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return block.weighted.T @ (feature_scale[block.features, None] * (block.weighted @ vectors))


def _n_signal(values: np.ndarray, trace: float, n_rows: int, n_columns: int) -> int:
    for k, value in enumerate(values):
        rows, columns = np.sqrt(max(n_rows - k, 1)), np.sqrt(max(n_columns - k, 1))
        edge = (rows + columns) ** 2 + TRACY_WIDOM * (rows + columns) * np.cbrt(1 / rows + 1 / columns)
        if value <= max(edge * (trace - values[:k].sum()) / (rows * columns) ** 2, 1e-6 * values[0]):
            return k
    return len(values)
