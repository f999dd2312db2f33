"""Probabilistic PCA of methylation levels that are often missing, and measured at very different depths.

Cell i has the level ``y_ij = mean_j + z_i · v_j + noise`` at feature j, where the noise has variance ``σ² / w_ij``.
The weight ``w_ij`` is the entry's effective number of calls, and 0 where it was not observed. Scores have a normal
prior. Loadings have a Student's t prior, because most features do not differ between cells and a few differ greatly:
``v_j ~ N(0, diag(a) / λ_j)`` with ``λ_j ~ Gamma(ν/2, ν/2)``.

The posteriors are found by variational Bayes. Allowing for the uncertainty of both scores and loadings shrinks the
components that hold only noise, so the embedding needs no hand-picked number of components.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._stats.dispersion import level_variance

NU = 2
KRYLOV_DEPTH = 5
MAX_ITERATIONS = 20
TOLERANCE = 0.03

# ``sweep(function, *arguments)`` yields ``function(block, *arguments)`` for each block of Residuals, in order.
Sweep = Callable[..., Iterator[Any]]


def overdispersion(n_cells: np.ndarray, mean: np.ndarray, variance: np.ndarray, inverse_depth: np.ndarray) -> float:
    """Estimate the beta-binomial ρ that features share, from each one's moments over its observed cells.

    A level from n calls has variance ``m (1 - m) (ρ + (1 - ρ) / n)``; `inverse_depth` is the mean of ``1 / n``.
    """
    spread = mean * (1 - mean) + variance / n_cells
    room = (n_cells - 1) @ (spread * (1 - inverse_depth))
    if room <= 0:
        return 1.0
    return float(np.clip((n_cells - 1) @ (variance - spread * inverse_depth) / room, 1e-4, 1))


@dataclass(frozen=True)
class Residuals:
    """A block of features, one per row, centred on their weighted means."""

    features: slice
    """The block's place among all features."""
    weights: np.ndarray
    weighted: np.ndarray
    """Each residual times its weight."""

    @classmethod
    def of(cls, features: slice, levels: np.ndarray, total: np.ndarray, rho: float) -> "Residuals":
        """Weigh an entry of n calls by ``n / (1 + (n - 1) ρ)``. Levels may be any number where `total` is 0."""
        total = total.astype(np.float32)
        weights = (total > 0) / level_variance(1 / np.maximum(total, 1), rho)
        means = np.einsum("ji,ji->j", weights, levels, dtype=np.float64) / weights.sum(axis=1, dtype=np.float64)
        return cls(features, weights, weights * (levels - means[:, None]).astype(np.float32))


@dataclass(frozen=True)
class Embedding:
    """Centred, uncorrelated scores in order of falling variance, and orthonormal loadings."""

    scores: np.ndarray
    loadings: np.ndarray


@dataclass(frozen=True)
class _Posterior:
    """Independent normal vectors, one per row."""

    mean: np.ndarray
    second_moment: np.ndarray
    """``E[x xᵀ]``, as the entries of its upper triangle."""


@dataclass(frozen=True)
class _Update:
    """A block's loadings, and what they say about each cell."""

    loadings: np.ndarray
    squares: np.ndarray
    """``E[v²]`` of each loading."""
    information: np.ndarray
    """``Σ_j w_ij E[v_j v_jᵀ]`` for each cell."""
    evidence: np.ndarray
    """``Σ_j w_ij (y_ij - mean_j) E[v_j]`` for each cell."""


def embed(sweep: Sweep, shape: tuple[int, int], n_components: int, noise: float, rng: np.random.Generator) -> Embedding:
    """Fit the model to cells by features. `noise` is σ², the variance of an entry of weight 1."""
    n_cells, n_features = shape
    start = _leading_vectors(sweep, n_cells, n_components, rng) * np.sqrt(n_cells)
    cells = _posterior_at(start.astype(np.float32))
    component_variance = _component_variance(sweep, cells.mean)
    precision = np.broadcast_to(1 / component_variance, (n_features, n_components))
    previous = None
    for _ in range(MAX_ITERATIONS):
        loadings, squares = [], []
        information, evidence = np.zeros_like(cells.second_moment), np.zeros_like(cells.mean)
        for update in sweep(_update_loadings, cells, precision, noise):
            loadings.append(update.loadings)
            squares.append(update.squares)
            information += update.information
            evidence += update.evidence
        precision = _loading_precision(np.concatenate(squares), component_variance)
        cells = _posterior(information / noise, evidence / noise, np.ones_like(evidence))
        embedding = _principal_axes(cells.mean, np.concatenate(loadings))
        if previous is not None and _change(previous.scores, embedding.scores) < TOLERANCE:
            break
        previous = embedding
    return embedding


def _leading_vectors(sweep: Sweep, n_cells: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """Return the top k eigenvectors of the cells' matrix of weighted products, by block Krylov iteration."""
    basis, images = np.empty((n_cells, 0)), np.empty((n_cells, 0))
    fresh = rng.standard_normal((n_cells, k + 10))
    for _ in range(KRYLOV_DEPTH):
        fresh = np.linalg.qr(np.hstack([basis, fresh]))[0][:, basis.shape[1] :]
        if fresh.size == 0:
            break
        basis = np.hstack([basis, fresh])
        fresh = sum(sweep(_multiply, fresh.astype(np.float32)), np.zeros_like(fresh))
        images = np.hstack([images, fresh])
    return basis @ np.linalg.eigh(basis.T @ images)[1][:, : -k - 1 : -1]


def _multiply(block: Residuals, vectors: np.ndarray) -> np.ndarray:
    return block.weighted.T @ (block.weighted @ vectors)


def _component_variance(sweep: Sweep, scores: np.ndarray) -> np.ndarray:
    """Return ``a``: for each component, the weighted mean square of the features' slopes on it alone."""
    explained, weight = np.sum(list(sweep(_regress_singly, scores)), axis=0)
    return np.maximum(explained / weight, 1e-8 * (explained / weight).max())


def _regress_singly(block: Residuals, scores: np.ndarray) -> np.ndarray:
    weight = block.weights @ scores**2 + np.finfo(np.float32).eps
    return np.stack([(block.weighted @ scores) ** 2 / weight, weight]).sum(axis=1, dtype=np.float64)


def _update_loadings(block: Residuals, cells: _Posterior, precision: np.ndarray, noise: float) -> _Update:
    information, evidence = block.weights @ cells.second_moment, block.weighted @ cells.mean
    features = _posterior(information / noise, evidence / noise, precision[block.features])
    rows, columns = np.triu_indices(evidence.shape[1])
    return _Update(
        loadings=features.mean,
        squares=features.second_moment[:, rows == columns],
        information=block.weights.T @ features.second_moment,
        evidence=block.weighted.T @ features.mean,
    )


def _loading_precision(squares: np.ndarray, component_variance: np.ndarray) -> np.ndarray:
    """Return ``E[λ_j] / a``, where ``E[λ_j] = (ν + k) / (ν + Σ_c E[v_jc²] / a_c)``."""
    scale = (NU + len(component_variance)) / (NU + (squares / component_variance).sum(axis=1, keepdims=True))
    return scale / component_variance


def _posterior(information: np.ndarray, evidence: np.ndarray, precision: np.ndarray) -> _Posterior:
    """For each row, ``covariance = (information + diag(precision))⁻¹`` and ``mean = covariance evidence``."""
    k = evidence.shape[1]
    rows, columns = np.triu_indices(k)
    unpacked = np.empty((k, k), dtype=int)
    unpacked[rows, columns] = unpacked[columns, rows] = np.arange(len(rows))
    mean, covariance = np.empty_like(evidence), np.empty_like(information)
    for first in range(0, len(mean), 1024):
        part = slice(first, first + 1024)
        matrices = information[part].take(unpacked, axis=1).astype(np.float64)
        matrices[:, range(k), range(k)] += precision[part]
        inverse = np.linalg.inv(matrices)
        mean[part], covariance[part] = (inverse @ evidence[part, :, None])[..., 0], inverse[:, rows, columns]
    return _Posterior(mean, _posterior_at(mean).second_moment + covariance)


def _posterior_at(mean: np.ndarray) -> _Posterior:
    rows, columns = np.triu_indices(mean.shape[1])
    return _Posterior(mean, mean[:, rows] * mean[:, columns])


def _principal_axes(scores: np.ndarray, loadings: np.ndarray) -> Embedding:
    """Return the PCA of the fitted levels, ``scores @ loadings.T``, without forming them."""
    axes, stretch = np.linalg.qr(loadings.astype(np.float64))
    left, lengths, turn = np.linalg.svd((scores - scores.mean(axis=0)) @ stretch.T, full_matrices=False)
    axes = axes @ turn.T
    # A component points towards more methylation, whatever the seed.
    signs = np.where(axes.sum(axis=0) < 0, -1, 1)
    return Embedding((left * lengths * signs).astype(np.float32), (axes * signs).astype(np.float32))


def _change(before: np.ndarray, after: np.ndarray) -> float:
    """Return the relative distance between two embeddings, after the rotation and scaling that match them best."""
    before, after = (scores / np.linalg.norm(scores.astype(np.float64)) for scores in (before, after))
    return float(np.sqrt(max(0, 1 - np.linalg.norm(before.T @ after, "nuc") ** 2)))
