"""Fit the components that stand above the noise, and fill up with faint ones."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from .factors import Factors, fit_factors
from .neighbours import neighbours_of
from .residuals import Nuisance, Residuals, Sweep
from .spectrum import spectrum

PATH_WIDTH = 0.3
"""As a share of the first component's standard deviation."""


@dataclass(frozen=True)
class Embedding(Factors):
    """Components of which the first `n_signal` stand above the noise."""

    n_signal: int


def embed(
    sweep: Sweep, shape: tuple[int, int], nuisance: Nuisance, n_components: int, n_fitted: int, rng: np.random.Generator
) -> Embedding:
    """Embed cells by features beyond the `nuisance`. Fit `n_fitted` components at least, and always one."""
    vectors, n_signal = spectrum(sweep, shape, nuisance.design[:, nuisance.design.any(axis=0)], n_components, rng)
    n_factors, level = min(max(n_signal, n_fitted, 1), n_components), nuisance.design[:, -1:]
    factors = fit_factors(sweep, vectors[:, :n_factors], level[:, 0])
    if n_signal == n_fitted == 0:
        # Noise keeps no part of the level, which is all that other chromosomes could confirm of it.
        factors = replace(factors, scores=factors.scores - level @ np.linalg.lstsq(level, factors.scores)[0])
    known = np.column_stack([np.ones(shape[0]), factors.scores, vectors[:, n_factors:]])
    noise = np.linalg.qr(known)[0][:, 1 + n_factors :]
    slopes = np.concatenate(list(sweep(_slopes, noise.astype(np.float32))))
    loadings, triangle = np.linalg.qr(np.hstack([factors.loadings, slopes]))
    loadings = loadings[:, n_factors:] * np.where(np.diag(triangle)[n_factors:] < 0, -1, 1)
    scores = noise * np.sqrt(shape[0] * _faint_variance(factors) / noise.shape[1]) if noise.size else noise
    return Embedding(
        np.hstack([factors.scores, scores]), np.hstack([factors.loadings, loadings]), factors.error, n_signal
    )


def _faint_variance(factors: Factors) -> float:
    """Return the variance of all components of noise together: the error of one real score, which blurs no neighbours.

    Where cells lie along one unbroken path and hardly err, their graph is so thin a chain that its first diffusion
    eigenvalue passes 0.9994. scanpy's DPT then takes that component for a constant, so the chain is kept wider.
    """
    variances = factors.scores.var(axis=0)
    error, least = min(np.median(factors.error, axis=0).mean(), variances[-1]), PATH_WIDTH**2 * variances[0]
    return least if error < least and connected_components(neighbours_of(factors.scores))[0] == 1 else error


def _slopes(block: Residuals, vectors: np.ndarray) -> np.ndarray:
    return block.weighted @ vectors * (block.unit / (block.weights.mean(axis=1) + 1e-12))[:, None]
